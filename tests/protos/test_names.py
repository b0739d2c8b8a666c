import pytest

from seedbed_protos.address import Address
from seedbed_protos.channel import divide
from seedbed_protos.settings import SettingError
from seedbed_protos.user_modules import NotInstalledError, import_object, require_allowed


@pytest.mark.parametrize(
    ("text", "loopback"),
    [("127.0.0.1:80", True), ("[::1]:0", True), ("localhost:1", True), ("learner:50051", False)],
)
def test_addresses_are_read_and_written(text, loopback):
    address = Address.parse(text, "--listen")
    assert (str(address), address.is_loopback) == (text, loopback)


@pytest.mark.parametrize("text", ["", "50051", ":1", "host:", "host:65536", "http://host:1"])
def test_a_wrong_address_names_its_flag(text):
    with pytest.raises(SettingError, match="--listen takes HOST:PORT"):
        Address.parse(text, "--listen")


def test_shares_differ_by_at_most_one():
    assert divide(7, 3) == [3, 2, 2]
    assert divide(1, 2) == [1, 0]


def test_only_a_named_module_is_allowed():
    for reference in ("CartPole-v1", "ale_py:ALE/Pong-v5", "mine:make"):
        require_allowed(reference, ["mine"])
    with pytest.raises(SettingError, match=r"--allow-module mine\.other"):
        require_allowed("mine.other:make", ["mine"])


def test_a_missing_import_says_what_is_missing(tmp_path, monkeypatch):
    (tmp_path / "needy.py").write_text("import absent_package\n")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(NotInstalledError, match="'needy' needs 'absent_package'"):
        import_object("needy:make")
    with pytest.raises(NotInstalledError, match=r"No module 'absent_package\.envs'"):
        import_object("absent_package.envs:make")
    with pytest.raises(SettingError, match="Did you mean json:loads"):
        import_object("json:laods")
