"""Small programs for the tests of LLVM's passes."""

import pytest

from programs import require_program

LOOP = """
static int twice(int x) { return x + x; }
int sum(int *values, int count) {
    int total = 0;
    for (int i = 0; i < count; i++) total += values[i] > 0 ? twice(values[i]) : 1;
    return total;
}
"""
# Four instructions, of which -Oz leaves one.
SPILL = """
define i32 @same(i32 %x) {
  %slot = alloca i32
  store i32 %x, ptr %slot
  %y = load i32, ptr %slot
  ret i32 %y
}
"""
MINIMAL = "define i32 @same(i32 %x) {\n  ret i32 %x\n}\n"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty folder for programs, with a cache of the test's own beside it."""
    for name in ("clang-19", "opt-19", "csmith"):
        require_program(name)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (path := tmp_path / "my programs").mkdir()
    return path
