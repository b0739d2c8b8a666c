"""Draws a report's figures. Agents differ in their dashes as well as in colour."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from seedbed.report.figures import Json

# Okabe and Ito's colours, which stay apart under the common kinds of colour blindness.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_DASHES = ("-", "--", "-.", ":")
_COLUMNS, _WIDTH = 4, 12.0  # panels, and inches
_FEW_POINTS = 6  # so few may lie too close together to show as a line
TITLES = {"iqm": "IQM", "median": "Median", "mean": "Mean", "optimality_gap": "Optimality gap"}
_CURVE_TITLES = {
    "return_by_steps": "Training return",
    "return_by_seconds": "Training return",
    "eval_return_by_steps": "Latest evaluation",
    "frames_per_second_by_seconds": "Frames a second",
    "mean_q_by_steps": "Mean Q",
    "action_gap_by_steps": "Action gap",
    "policy_churn_by_steps": "Policy churn",
    "dormant_share_by_steps": "Dormant share",
}


class Plots:
    def __init__(self, figures: Json) -> None:
        self._figures = figures
        agents = sorted({run["agent"] for run in figures["runs"]})
        self._styles: dict[str, dict[str, Any]] = {
            agent: {
                "color": _COLOURS[index % len(_COLOURS)],
                "linestyle": _DASHES[index % len(_DASHES)],
            }
            for index, agent in enumerate(agents)
        }

    def aggregates(self) -> Figure:
        aggregates = self._figures["aggregates"]
        figure = _figure(0.8 + 0.35 * len(aggregates))
        panels = figure.subplots(1, len(TITLES), sharey=True)
        for axes, (name, title) in zip(panels, TITLES.items(), strict=True):
            self._intervals(axes, [(agent, agent, own[name]) for agent, own in aggregates.items()])
            _dress(axes, title)
        return figure

    def distributions(self) -> Figure:
        figure, agents = _figure(3.6), list(self._figures["profiles"])
        profiles, boxes = figure.subplots(1, 2)
        for agent, profile in self._figures["profiles"].items():
            self._band(
                profiles, agent, profile["thresholds"], profile["value"], profile["interval"]
            )
        _dress(profiles, "Share of runs above a score", "normalised score")
        _legend(figure, [profiles])
        tasks = [self._figures["tasks"][name] for name in self._figures["common_tasks"]]
        for place, agent in enumerate(agents):
            scores = np.concatenate([task["agents"][agent]["normalised"] for task in tasks])
            line = {"color": self._styles[agent]["color"]}
            boxes.boxplot(scores, positions=[place], widths=0.5, medianprops=line, showfliers=False)
            spread = place + np.linspace(-0.15, 0.15, len(scores))
            boxes.plot(spread, scores, ".", alpha=0.6, color=line["color"])
        boxes.set_xticks(range(len(agents)), [agent.replace(" (", "\n(") for agent in agents])
        _dress(boxes, "Normalised scores of all runs")
        return figure

    def improvements(self) -> Figure:
        pairs = [pair for pair in self._figures["improvements"] if pair["agent"] < pair["over"]]
        figure = _figure(0.8 + 0.35 * len(pairs))
        axes = figure.subplots()
        rows = [(f"{pair['agent']} over {pair['over']}", pair["agent"], pair) for pair in pairs]
        self._intervals(axes, rows)
        axes.axvline(0.5, color="grey", linewidth=1)
        axes.set_xlim(-0.02, 1.02)
        _dress(axes, "Probability of improvement")
        return figure

    def task(self, name: str) -> Figure | None:
        agents = self._figures["tasks"][name]["agents"]
        kinds = [
            kind for kind in _CURVE_TITLES if any(kind in a["curves"] for a in agents.values())
        ]
        if not kinds:
            return None
        rows = math.ceil(len(kinds) / _COLUMNS)
        figure = _figure(0.4 + 2.4 * rows)
        for index, kind in enumerate(kinds, 1):
            axes = figure.add_subplot(rows, min(len(kinds), _COLUMNS), index)
            for agent, seeds in agents.items():
                if curve := seeds["curves"].get(kind):
                    self._curve(axes, agent, curve)
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
            _dress(axes, _CURVE_TITLES[kind], kind.rpartition("_")[2])
        _legend(figure, figure.axes)
        return figure

    def _curve(self, axes: Axes, agent: str, curve: Json) -> None:
        colour = self._styles[agent]["color"]
        for run in curve["runs"]:
            marker = "." if len(run["x"]) < _FEW_POINTS else ""
            axes.plot(run["x"], run["y"], color=colour, linewidth=0.6, alpha=0.5, marker=marker)
        self._band(axes, agent, curve["x"], curve["mean"], curve["interval"])

    def _band(self, axes: Axes, agent: str, x: list[float], y: list[float], interval: Any) -> None:
        style = self._styles[agent]
        axes.plot(x, y, linewidth=1.8, gid=agent, **style)
        if interval:
            axes.fill_between(x, *interval, color=style["color"], alpha=0.18, linewidth=0)

    def _intervals(self, axes: Axes, rows: list[tuple[str, str, Json]]) -> None:
        """Each row is a label, its agent and an estimate."""
        for place, (_, agent, estimate) in enumerate(rows):
            if estimate["interval"]:
                low, high = estimate["interval"]
                axes.barh(
                    place, high - low, 0.55, low, color=self._styles[agent]["color"], alpha=0.6
                )
            axes.vlines(estimate["value"], place - 0.35, place + 0.35, color="black")
        axes.use_sticky_edges = False
        axes.set_yticks(range(len(rows)), [label for label, _, _ in rows])
        axes.set_ylim(len(rows) - 0.5, -0.5)


def _figure(inches_high: float) -> Figure:
    return Figure(figsize=(_WIDTH, inches_high), layout="constrained")


def _dress(axes: Axes, title: str, x_label: str = "") -> None:
    axes.set(title=title, xlabel=x_label)
    axes.spines[["top", "right"]].set_visible(False)


def _legend(figure: Figure, panels: Sequence[Axes]) -> None:
    lines = {agent: line for axes in panels for line in axes.lines if (agent := line.get_gid())}
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=3, frameon=False)
