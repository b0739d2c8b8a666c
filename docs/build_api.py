"""Writes api.md from the docstrings of the public names: `python docs/build_api.py`."""

import ast
import dataclasses
import enum
import inspect
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import seedbed
from seedbed import agents, losses, networks

PAGE = Path(__file__).with_name("api.md")
_INTRODUCTION = """# API

Every public Python name, from its docstring. Later releases keep what this page lists, and whatever
it leaves out is internal. `python docs/build_api.py` writes it.

Shapes are in brackets: B rows or unrolls, T or R rows in time, A choices, D continuous components.
[Your own agent](own-agent.md) shows the parts in use."""
# Of these classes only some methods are public. Of any other, all that it defines itself.
_METHODS = {
    "EnvSpec": "stacked_fields",
    "RunningMoments": "observe observe_where normalise restore",
    "TargetNetwork": "after_update",
    "DQN": "losses",
    "Rainbow": "",
    "BTR": "",
    "R2D2": "error_losses",
    "SAC": "error_losses",
    "PPO": "policy_losses value_losses",
    "VTrace": "policy_losses value_losses",
}
_NOT_BUILT_BY_USERS = ("Policy", "Run", "Job", "Event", "EnvSpec", "AgentConfig")
_WIDTH = 100


class UndocumentedError(Exception):
    pass


def page() -> str:
    parts = [_INTRODUCTION]
    for module in (seedbed, networks, losses, agents):
        parts += [f"## {module.__name__}", _docstring(module, module.__name__)]
        for name in module.__all__:
            parts += _described(name, getattr(module, name))
    return "\n\n".join(parts) + "\n"


def _described(name: str, value: Any) -> Iterator[str]:
    yield f"### {name}"
    text = _docstring(value, name)
    if not inspect.isclass(value):
        yield from (_code(_signature(name, value)), text)
        return
    is_record = dataclasses.is_dataclass(value)
    if "__init__" in vars(value) and not is_record and name not in _NOT_BUILT_BY_USERS:
        yield _code(_signature(name, value.__init__))
    elif (is_record or issubclass(value, tuple)) and name not in _NOT_BUILT_BY_USERS:
        yield _code(_record_signature(name, value))
    yield text
    yield from _fields(name, value, text)
    own = [method for method in vars(value) if _is_method(value, method)]
    for method in _METHODS[name].split() if name in _METHODS else own:
        member = getattr(value, method)
        if isinstance(member, property):
            yield f"**`{name}.{method}`**"
        else:
            yield _code(_signature(f"{name}.{method}", member))
        yield _docstring(member, f"{name}.{method}")


def _is_method(owner: type, name: str) -> bool:
    member = getattr(owner, name, None)
    return not name.startswith("_") and (inspect.isroutine(member) or isinstance(member, property))


def _fields(name: str, value: type, text: str) -> Iterator[str]:
    """A setting has its own text. Any other field must be in the docstring."""
    if issubclass(value, enum.Enum):
        plain = list(value.__members__)
    elif dataclasses.is_dataclass(value):
        plain = [each.name for each in dataclasses.fields(value) if "doc" not in each.metadata]
        if settings := [each for each in dataclasses.fields(value) if "doc" in each.metadata]:
            yield "\n".join(
                f"- `{each.name}` ({each.default}): {each.metadata['doc']}" for each in settings
            )
    else:
        plain = getattr(value, "_fields", [])
    if missing := [each for each in plain if f"`{each}`" not in text and each[0] != "_"]:
        raise UndocumentedError(f"The docstring of {name} does not describe {', '.join(missing)}.")


def _docstring(value: Any, name: str) -> str:
    """From the source, since a dataclass makes one up and a subclass inherits one."""
    text = value.__doc__ if inspect.ismodule(value) else ast.get_docstring(_definition(value))
    if not text:
        raise UndocumentedError(f"{name} has no docstring.")
    return text.strip()


def _definition(value: Any) -> Any:
    value = value.fget if isinstance(value, property) else value
    return ast.parse(textwrap.dedent(inspect.getsource(value))).body[0]


def _signature(name: str, function: Any) -> list[str]:
    """The name, then each argument with its default. Docstrings give the types."""
    arguments = _definition(function).args
    for each in ast.walk(arguments):
        if isinstance(each, ast.arg):
            each.annotation = None
    return [name, *(w for w in ast.unparse(arguments).split(", ") if w not in ("self", "cls", ""))]


def _record_signature(name: str, value: type) -> list[str]:
    words = [name]
    for line in _definition(value).body:
        if isinstance(line, ast.AnnAssign):
            default = ast.unparse(line.value) if line.value else ""
            default = default.replace("field(default_factory=dict)", "{}")
            words.append(ast.unparse(line.target) + (f"={default}" if default else ""))
    return words


def _code(signature: list[str]) -> str:
    name, *arguments = signature
    line = f"{name}({', '.join(arguments)})"
    return f"```py\n{textwrap.fill(line, _WIDTH, subsequent_indent='    ')}\n```"


if __name__ == "__main__":
    PAGE.write_text(page())
