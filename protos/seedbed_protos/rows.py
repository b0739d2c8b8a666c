"""Rows, the unit that actors send, and their way on and off the wire."""

import math
from dataclasses import dataclass, field

import numpy as np

from seedbed_protos import actor_pb2 as pb
from seedbed_protos import codec
from seedbed_protos.channel import MAX_LANES_PER_STREAM, MAX_MESSAGE_BYTES, ProtocolError
from seedbed_protos.spec import MAX_NAME_CHARACTERS, EnvSpec

# The kinds of row. From TERMINAL on, a row ends its episode and its action is ignored.
FIRST, MID, TERMINAL, TRUNCATED = range(4)

MAX_INFO_KEYS = 256
# Networks compute in float32, where anything larger is an infinity.
MAX_VALUE = float(np.finfo(np.float32).max)
# The most that a uint32 count of such rewards adds up to. Means and variances of it stay finite.
_MAX_RETURN = MAX_VALUE * 2**32


@dataclass
class Episodes:
    """E episodes that have just ended."""

    envs: np.ndarray  # int [E]
    returns: np.ndarray  # float64 [E], raw, the mean over seats
    lengths: np.ndarray  # int [E], in steps
    info: dict[str, np.ndarray] = field(default_factory=dict)  # float64 [E], NaN if absent


@dataclass
class Rows:
    """N rows of one group, at most one per lane."""

    lanes: np.ndarray  # int [N], rising: environment * seats + seat
    kind: np.ndarray  # uint8 [N]
    reward: np.ndarray  # float32 [N], raw, since the lane's previous row
    observation: dict[str, np.ndarray]  # [N, *field.shape] by field name, not stacked
    mask: np.ndarray | None = None  # bool [N, actions.size], True where legal
    cut: np.ndarray | None = None  # bool [N]
    episodes: Episodes | None = None
    # Set on arrival: the observation as it travelled, ready to be stored.
    packed: dict[str, np.ndarray] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.kind)

    def select(self, keep: np.ndarray) -> "Rows":
        """A copy of some rows, without the episodes. keep: bool [N]"""
        return Rows(
            self.lanes[keep],
            self.kind[keep],
            self.reward[keep],
            {name: values[keep] for name, values in self.observation.items()},
            None if self.mask is None else self.mask[keep],
            None if self.cut is None else self.cut[keep],
        )


def encode_rows(spec: EnvSpec, rows: Rows) -> pb.Rows:
    message = pb.Rows(
        lanes=_bytes(rows.lanes, "uint32"),
        kinds=_bytes(rows.kind, "uint8"),
        rewards=_bytes(rows.reward, "float32"),
        observation=[codec.to_proto(part, rows.observation[part.name]) for part in spec.fields],
        mask=None if rows.mask is None else codec.to_proto(spec.mask_field, rows.mask),
        cuts=b"" if rows.cut is None else _bytes(rows.cut, "uint8"),
    )
    if (episodes := rows.episodes) is not None:
        message.episodes.envs = _bytes(episodes.envs, "uint32")
        message.episodes.returns = _bytes(episodes.returns, "float64")
        message.episodes.lengths = _bytes(episodes.lengths, "uint32")
        # An info is only logged, so an outsize one is no reason to have the stream refused.
        names = [name for name in episodes.info if len(name) <= MAX_NAME_CHARACTERS]
        for name in names[:MAX_INFO_KEYS]:
            message.episodes.info[name] = _bytes(episodes.info[name], "float64")
    return message


def encode_actions(spec: EnvSpec, actions: np.ndarray) -> pb.Actions:
    return pb.Actions(data=_bytes(actions, spec.actions.dtype))


def decode_actions(spec: EnvSpec, message: pb.Actions, rows: int) -> np.ndarray:
    shape = (rows, *spec.actions.shape)
    return codec.from_bytes("actions", message.data, spec.actions.dtype, shape)


class RowDecoder:
    """Decodes one stream's rows, and lets through only what is safe to store and train on."""

    def __init__(self, spec: EnvSpec, envs: int) -> None:
        lanes = envs * spec.seats
        if lanes > MAX_LANES_PER_STREAM:
            raise ProtocolError(f"a group has {lanes} lanes; the limit is {MAX_LANES_PER_STREAM}")
        size = lanes * sum(part.nbytes for part in spec.fields)
        # Masks and actions are per row too, and a bool mask unpacks to eight times its size.
        size += lanes * (spec.masked * spec.actions.size + 4 * math.prod(spec.actions.shape))
        if size > MAX_MESSAGE_BYTES:
            raise ProtocolError(
                f"a step of {envs} environments takes {size} bytes and the limit is "
                f"{MAX_MESSAGE_BYTES}; give each actor fewer environments"
            )
        self._spec, self._envs = spec, envs
        self._in_episode = np.zeros(lanes, bool)

    def decode(self, message: pb.Rows) -> Rows:
        spec, count = self._spec, len(message.kinds)
        lanes = codec.from_bytes("lanes", message.lanes, "uint32", (count,)).astype(np.intp)
        if not count or lanes[-1] >= len(self._in_episode) or (lanes[1:] <= lanes[:-1]).any():
            raise ProtocolError(f"lanes must rise and stay below {len(self._in_episode)}")
        kind = codec.from_bytes("kinds", message.kinds, "uint8", (count,))
        if kind.max() > TRUNCATED or ((kind == FIRST) == self._in_episode[lanes]).any():
            raise ProtocolError("a lane's rows must go: first, any mid rows, terminal or truncated")
        reward = codec.from_bytes("rewards", message.rewards, "float32", (count,))
        rows = Rows(lanes, kind, _finite("rewards", reward), {})
        self._decode_observation(message, rows)
        if spec.masked:
            rows.mask = legal_choices(
                spec, codec.from_proto(spec.mask_field, message.mask, count)[0]
            )
        if message.cuts:
            rows.cut = codec.from_bytes("cuts", message.cuts, "uint8", (count,)) != 0
        if message.episodes.envs:
            rows.episodes = self._decode_episodes(message.episodes)
        self._in_episode[lanes] = kind < TERMINAL
        return rows

    def _decode_observation(self, message: pb.Rows, rows: Rows) -> None:
        fields = self._spec.fields
        if len(message.observation) != len(fields):
            raise ProtocolError(f"{len(message.observation)} arrays came for {len(fields)} fields")
        for part, array in zip(fields, message.observation, strict=True):
            values, rows.packed[part.name] = codec.from_proto(part, array, len(rows))
            if part.categories and ((values < 0) | (values >= part.categories)).any():
                raise ProtocolError(f"{part.name} has a value outside its {part.categories}")
            rows.observation[part.name] = _finite(part.name, values)

    def _decode_episodes(self, message: pb.Episodes) -> Episodes:
        shape = (len(message.envs) // 4,)
        envs = codec.from_bytes("episode envs", message.envs, "uint32", shape)
        if envs.max() >= self._envs:
            raise ProtocolError(f"an episode names environment {envs.max()} of {self._envs}")
        if (envs[1:] <= envs[:-1]).any():
            raise ProtocolError("the environments of a message's episodes must rise")
        returns = codec.from_bytes("returns", message.returns, "float64", shape)
        return Episodes(
            envs,
            _finite("returns", returns, _MAX_RETURN),
            codec.from_bytes("lengths", message.lengths, "uint32", shape),
            _decode_info(message, shape),
        )


def _decode_info(message: pb.Episodes, shape: tuple[int]) -> dict[str, np.ndarray]:
    if len(message.info) > MAX_INFO_KEYS:
        raise ProtocolError(f"an info has {len(message.info)} keys; the limit is {MAX_INFO_KEYS}")
    info = {}
    # A map comes in a different order in each process, and the columns of a log should not.
    for name in sorted(message.info):
        if len(name) > MAX_NAME_CHARACTERS:
            raise ProtocolError(f"an info's key is longer than {MAX_NAME_CHARACTERS} characters")
        info[name] = codec.from_bytes(f"info {name!r}", message.info[name], "float64", shape)
        if np.isinf(info[name]).any():
            raise ProtocolError(f"info {name!r} holds an infinity")
    return info


def legal_choices(spec: EnvSpec, mask: np.ndarray) -> np.ndarray:
    """Open every choice of a component that has none, as is usual on an ending row.

    Agents can then take a maximum or a softmax over any row. mask: bool [N, actions.size]
    """
    choices = spec.actions.choices
    has_choice = np.logical_or.reduceat(mask, np.cumsum((0, *choices[:-1])), axis=1)
    return mask | np.repeat(~has_choice, choices, axis=1)


def _bytes(values: np.ndarray, dtype: str) -> bytes:
    return np.asarray(values, dtype).tobytes()


def _finite(name: str, values: np.ndarray, limit: float = MAX_VALUE) -> np.ndarray:
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        raise ProtocolError(f"{name} holds a NaN or an infinity")
    if values.dtype == np.float64 and np.abs(values).max() > limit:
        raise ProtocolError(f"{name} holds a value beyond {limit:.2g}")
    return values
