"""Fills the page's template. Pictures are embedded, so the page fetches nothing."""

import base64
import io
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
from matplotlib.figure import Figure

from seedbed.report.figures import Json
from seedbed.report.plots import TITLES, Plots

_STYLE: Any = {"font.size": 9, "svg.fonttype": "none", "text.parse_math": False}


def render(figures: Json) -> str:
    templates = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    templates.filters.update(number=_number, estimate=_estimate, embedded=_embedded)
    template = templates.from_string(Path(__file__).with_name("page.html").read_text("utf-8"))
    with matplotlib.rc_context(_STYLE):
        return template.render(figures, plots=Plots(figures), titles=TITLES)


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
