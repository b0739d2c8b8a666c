"""Fills the page's template. Pictures are embedded, so the page fetches nothing."""

import base64
import io
import math
from itertools import combinations
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
from matplotlib.figure import Figure

from seedbed.report import plots
from seedbed.report.figures import Json
from seedbed.report.grouping import grouped

_STYLE: Any = {"font.size": 9.5, "svg.fonttype": "none", "text.parse_math": False}
_TITLES = {"iqm": "IQM", "median": "Median", "mean": "Mean", "optimality_gap": "Optimality gap"}
_ALL_PAIRS_UP_TO = 5  # agents; of more, only the leader's pairs are shown


def render(figures: Json) -> str:
    templates = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    templates.filters.update(number=_number, estimate=_estimate, embedded=_embedded)
    templates.globals.update(plots=plots, best_first=_best_first, ends=_ends, titles=_TITLES)
    template = templates.from_string(Path(__file__).with_name("page.html").read_text("utf-8"))
    ranked = _best_first(figures["aggregates"], "iqm")
    with matplotlib.rc_context(_STYLE):
        return template.render(
            figures,
            figures=figures,
            ranked=ranked,
            pairs=_pairs(figures["improvements"], ranked),
            namesakes=_namesakes(figures, ranked),
        )


def _best_first(agents: Json, estimate: str) -> list[str]:
    values = {agent: own[estimate] and own[estimate]["value"] for agent, own in agents.items()}
    return sorted(values, key=lambda agent: math.inf if values[agent] is None else -values[agent])


def _pairs(improvements: list[Json], ranked: list[str]) -> list[Json]:
    by_names = {(pair["agent"], pair["over"]): pair for pair in improvements}
    if len(ranked) > _ALL_PAIRS_UP_TO:
        return [by_names[ranked[0], other] for other in ranked[1 : len(plots.STYLES)]]
    return [by_names[pair] for pair in combinations(ranked, 2)]


def _namesakes(figures: Json, ranked: list[str]) -> list[list[Json]]:
    """The agents of each table of differences."""
    names = {run["agent"]: run["agent_name"] for run in figures["runs"]}
    groups = grouped(dict.fromkeys([*ranked, *names]), names.get).values()
    tables = ([figures["agents"][agent] for agent in group] for group in groups)
    return [table for table in tables if table[0]["settings"]]


def _ends(estimates: list[Json | None], reference: Json | None = None) -> tuple[float, float]:
    """Of a scale that holds them all and the reference, so that a small gap looks small."""
    values = [x for each in estimates if each for x in (each["value"], *(each["interval"] or ()))]
    values += [reference["low"], reference["high"]] if reference else [0, 1]
    return min(values), max(values)


def _number(value: float | None) -> str:
    if value is None:
        return "none"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _estimate(estimate: Json | None) -> str:
    if estimate is None:
        return "none"
    interval = " to ".join(map(_number, estimate["interval"] or ())) or "too few seeds"
    return f"{_number(estimate['value'])} ({interval})"


def _embedded(figure: Figure) -> str:
    picture = io.BytesIO()
    figure.savefig(picture, format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(picture.getvalue()).decode()
