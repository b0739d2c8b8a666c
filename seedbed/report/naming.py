"""Names each agent in full, gives it a short label, and tabulates how namesakes differ."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

from seedbed.records.differences import Settings, as_text, differences
from seedbed.report.grouping import Agent, Member, full_name, grouped, shared, varied_within_tasks

_LABEL_LENGTH = 34  # what fits above a chart on a phone
_NAME_LENGTH = 24
_UNITS = {"steps": "{} steps", "seconds": "{} s", "target_return": "a return of {}"}


@dataclass
class NamedAgent:
    label: str
    members: Agent
    varied: dict[str, list[str]]  # by task: the settings in which namesakes differ there
    table: dict[str, str]  # its row of the table of differences
    is_tuned_by_task: bool


def named(agents: dict[str, list[Agent]]) -> dict[str, NamedAgent]:
    result: dict[str, NamedAgent] = {}
    for name, namesakes in agents.items():
        varied = varied_within_tasks(member for agent in namesakes for member in agent)
        changes = [_changes_by_task(agent) for agent in namesakes]
        keys = {*differences([own for tasks in changes for own in tasks])}.union(*varied.values())
        labels = _labels(name, namesakes, varied)
        for agent, own, label in zip(namesakes, changes, labels, strict=True):
            label = _unused(label, [other.label for other in result.values()])
            table = {key: _cell(agent, key) for key in sorted(keys)}
            entry = NamedAgent(label, agent, varied, table, bool(differences(own)))
            result[_unused(full_name(name, _distinctive(agent, varied)), list(result))] = entry
    return dict(sorted(result.items()))


def budget_text(limits: dict[str, Any]) -> str:
    def number(value: float | str) -> str:  # text, if config.toml was edited by hand
        return value if isinstance(value, str) else f"{value:,}".removesuffix(".0")

    return " or ".join(_UNITS[key].format(number(limits[key])) for key in limits) or "no limit"


def shortened(names: Sequence[str], shown: int, separator: str = ", ") -> str:
    more = f" and {len(names) - shown} more" if len(names) > shown else ""
    return separator.join(names[:shown]) + more


def _distinctive(agent: Agent, varied: dict[str, list[str]]) -> dict[str, Any]:
    """Of the settings in which it has rivals, those that it has on all its tasks."""
    keys = sorted({key for member in agent for key in varied[member.task]})
    return shared([{key: member.settings.get(key) for key in keys} for member in agent])


def _changes_by_task(agent: Agent) -> list[Settings]:
    tasks = grouped(agent, lambda member: member.task).values()
    return [shared([member.changes for member in own]) for own in tasks]


def _labels(name: str, namesakes: list[Agent], varied: dict[str, list[str]]) -> Iterator[str]:
    """By their changes if all of those are short, else by their folder or by number."""
    name = name.rpartition(":")[2][:_NAME_LENGTH]
    changes = [shared([member.changes for member in agent]) for agent in namesakes]
    common = shared(changes)
    own = [{key: each[key] for key in each if key not in common} for each in changes]
    if own.count({}) > 1:
        own = [each or _distinctive(a, varied) for each, a in zip(own, namesakes, strict=True)]
    described = [f"{name} {_in_brief(each)}".strip() for each in own]
    fit = len(set(described)) == len(own) and max(map(len, described)) <= _LABEL_LENGTH
    folders = Counter(member.record.path.name for agent in namesakes for member in agent)
    for place, agent in enumerate(namesakes):
        folder = min(member.record.path.name for member in agent)
        # A sweep names further seeds of a trial after it.
        is_own = folders[folder] == 1 and all(m.record.path.name.startswith(folder) for m in agent)
        if fit or not own[place]:
            yield described[place]
        elif is_own and 0 < len(folder) < _LABEL_LENGTH - len(name):
            yield f"{name} {folder}"
        else:
            yield f"{name} #{place + 1}"


def _in_brief(changes: Settings) -> str:
    return ", ".join(
        _text(key, value)
        if key == "budget"
        else f"{key.removeprefix('agent.')}={_text(key, value)}"
        for key, value in changes.items()
    )


def _text(key: str, value: Any) -> str:
    if key == "budget":
        return budget_text(value)
    return f"{value:g}" if isinstance(value, float) else as_text(value)


def _cell(agent: Agent, key: str) -> str:
    def text(member: Member) -> str:
        return _text(key, member.settings.get(key, member.changes.get(key)))

    tasks = {value: sorted({m.task for m in own}) for value, own in grouped(agent, text).items()}
    if len(tasks) == 1:
        return next(iter(tasks))
    return "; ".join(f"{value} on {shortened(own, 2)}" for value, own in tasks.items())


def _unused(name: str, taken: list[str]) -> str:
    numbered = (f"{name} #{number}" for number in count(2))
    return name if name not in taken else next(each for each in numbered if each not in taken)
