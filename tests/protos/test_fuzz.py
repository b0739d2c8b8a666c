"""Whatever arrives, the decoder refuses it or gives rows that can be stored and unpacked again."""

import contextlib
import struct

import numpy as np
import pytest
from google.protobuf.message import DecodeError
from hypothesis import HealthCheck, event, given, settings
from hypothesis import strategies as st

from seedbed_protos import actor_pb2 as pb
from seedbed_protos import codec
from seedbed_protos.channel import ProtocolError
from seedbed_protos.rows import FIRST, MID, TERMINAL, Episodes, RowDecoder, Rows, encode_rows
from seedbed_protos.spec import ActionSpec, EnvSpec, Field

ENVS = 3
SPECS = [
    EnvSpec((Field("image", "uint8", (1, 32, 32)),), ActionSpec((4,)), stack=4),
    EnvSpec((Field("depth", "float32", (1, 12, 12)),), ActionSpec((), (-1.0,), (1.0,))),
    EnvSpec(
        (
            Field("bits", "bool", (11,)),
            Field("speed", "float64", (2,)),
            Field("gear", "int8", (2,), (3, 5)),
        ),
        ActionSpec((2, 3)),
        masked=True,
        seats=2,
    ),
]
EDGES = [0, 1, 2, 3, 4, 8, 12, 255, 1024, 2**16, 2**31 - 1, 2**31, 2**32 - 1]
words = st.sampled_from(EDGES) | st.integers(0, 2**32 - 1)
numbers = st.sampled_from([np.nan, np.inf, -np.inf, 1e308, 3e38, 0.0])
splinters = (
    st.binary(max_size=6)
    | words.map(struct.Struct("<I").pack)
    | numbers.map(struct.Struct("<d").pack)
)


def valid_rows(spec, kinds, seed):
    random, count = np.random.default_rng(seed), len(kinds)
    observation = {
        field.name: (random.random((count, *field.shape)) < 0.02).astype(field.dtype)
        for field in spec.fields
    }
    mask = random.random((count, spec.actions.size)) < 0.5 if spec.masked else None
    episodes = Episodes([0, 2], [2.5, -1], [7, 1], {"won": [np.nan, 1]})
    reward, cut = random.normal(size=count), np.zeros(count)
    return encode_rows(
        spec, Rows(np.arange(count), kinds, reward, observation, mask, cut, episodes)
    )


def damaged(draw, data):
    start = draw(st.integers(0, len(data)))
    splinter = draw(splinters)
    removed = draw(st.sampled_from([len(splinter), len(splinter), 0, 1, len(data)]))
    return data[:start] + splinter + data[start + removed :]


def reframed(draw, frame, size):
    """Frames that are well formed in part, which random damage would seldom make."""
    length = max(0, size + draw(st.integers(-16, 16)))
    claimed = max(0, length + draw(st.sampled_from([0, 0, -4, 4, 8, 12])))
    stored = struct.pack("<I", 1 << 31 | claimed) + bytes(length)
    body = damaged(draw, frame[4:])
    empty_blocks = struct.pack("<I", 1 << 31) * 2_000
    choices = [stored, struct.pack("<I", len(body)) + body, empty_blocks + frame, frame * 2]
    return draw(st.sampled_from(choices))


def changed(draw, value):
    if isinstance(value, bytes):
        return damaged(draw, value)
    if isinstance(value, bool):
        return not value
    if isinstance(value, str):
        return draw(
            st.sampled_from(["", "bool", "int8", "float16", "object"]) | st.text(max_size=4)
        )
    return draw(numbers if isinstance(value, float) else words)


def mutate(draw, message):
    """Change one value somewhere in a message."""
    name = draw(st.sampled_from([field.name for field in message.DESCRIPTOR.fields]))
    value = getattr(message, name)
    if hasattr(value, "DESCRIPTOR"):
        mutate(draw, value)
    elif name == "info":
        value[draw(st.text(max_size=2))] = damaged(draw, bytes(16))
    elif not hasattr(value, "extend"):
        with contextlib.suppress(ValueError):  # An enum is narrower than a word.
            setattr(message, name, changed(draw, value))
    elif value:
        index, action = draw(st.integers(0, len(value) - 1)), draw(st.integers(0, 4))
        if action == 0:
            del value[index]
        elif action == 1:
            value.append(value[index])
        elif hasattr(value[index], "DESCRIPTOR"):
            mutate(draw, value[index])
        else:
            value[index] = changed(draw, value[index])


def require_safe(spec, rows):
    assert 0 <= rows.lanes.min() <= rows.lanes.max() < ENVS * spec.seats
    assert len(set(rows.lanes)) == len(rows) == len(rows.reward)
    assert np.isfinite(rows.reward).all()
    assert rows.mask is None or rows.mask.any(axis=1).all()
    order = np.arange(2 * len(rows))[::-1] % len(rows)  # The replay joins frames in any order.
    for field in spec.fields:
        values, packed = rows.observation[field.name], rows.packed[field.name]
        assert np.abs(values.astype(float)).max() <= np.finfo(np.float32).max
        np.testing.assert_array_equal(
            codec.unpack(field, packed[order]), values[order], strict=True
        )
        if field.codec == pb.CODEC_LZ4:
            assert max(map(len, packed)) < 1.1 * field.nbytes
    if (episodes := rows.episodes) is not None:
        assert len(set(episodes.envs)) == len(episodes.returns) <= ENVS
        assert np.isfinite(np.square(episodes.returns).sum())
        assert not any(np.isinf(values).any() for values in episodes.info.values())


def decode_damaged_rows(draw):
    spec, seed = draw(st.sampled_from(SPECS)), draw(st.integers(0, 3))
    decoder = RowDecoder(spec, ENVS)
    decoder.decode(valid_rows(spec, [FIRST, FIRST], seed))
    message = valid_rows(spec, [TERMINAL, MID, FIRST], seed)
    way, frames = draw(st.sampled_from(["values", "frames", "wire"])), message.observation[0].frames
    if way == "frames" and frames:
        index = draw(st.integers(0, len(frames) - 1))
        frames[index] = reframed(draw, frames[index], spec.fields[0].nbytes)
    elif way != "wire":
        for _ in range(draw(st.integers(1, 3))):
            mutate(draw, message)
    wire = message.SerializeToString(deterministic=True)
    try:
        rows = decoder.decode(pb.Rows.FromString(damaged(draw, wire) if way == "wire" else wire))
    except (DecodeError, ProtocolError):
        event("refused")
    else:
        event("accepted")
        require_safe(spec, rows)


def decode_damaged_spaces(draw):
    spaces = draw(st.sampled_from(SPECS)).to_proto()
    for _ in range(draw(st.integers(1, 3))):
        mutate(draw, spaces)
    try:
        spec = EnvSpec.from_proto(spaces)
        RowDecoder(spec, ENVS)
    except ProtocolError:
        event("refused")
    else:
        event("accepted")
        assert EnvSpec.from_json(spec.to_json()) == spec
        assert spec.actions.size + sum(sum(field.categories) for field in spec.fields) < 2**21
        assert np.isfinite(np.clip(0, spec.actions.low, spec.actions.high)).all()


@pytest.mark.timeout(900)
@pytest.mark.parametrize("examples", [300, pytest.param(5_000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("check", [decode_damaged_rows, decode_damaged_spaces])
def test_a_damaged_message_is_refused_or_safe(check, examples):
    @settings(
        max_examples=examples,
        deadline=None,
        derandomize=True,
        suppress_health_check=[HealthCheck.too_slow],
    )
    @given(st.data())
    def fuzz(data):
        check(data.draw)

    fuzz()
