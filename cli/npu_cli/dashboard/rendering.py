"""Fills the templates. Every value is escaped, so users' text stays text."""

from functools import cache
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from npu_cli.accounting import formats, incidents
from npu_cli.accounting.periods import length, rfc3339
from npu_cli.views.placements import spans
from npu_core.text import printable

FOLDER = Path(__file__).parent
STATIC = FOLDER / "static"


def render(template: str, **values: object) -> str:
    return _environment().get_template(template).render(values)


@cache
def _environment() -> Environment:
    environment = Environment(
        # The report's own page carries the style sheet inside it.
        loader=FileSystemLoader([FOLDER / "templates", STATIC]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
        finalize=_visible,
    )
    environment.filters |= {
        "amount": formats.amount,
        "wait": formats.wait,
        "span": length,
        "clock": _clock,
        "number": "{:,}".format,
        "chips": lambda chips: f"{round(chips, 2):,g}",
        "ranges": spans,
        "percent": _percent,
        "stages": incidents.stages,
        "where": incidents.where,
    }
    environment.globals["labels"] = formats.labels
    return environment


def _visible(value: object) -> object:
    """Control characters, such as those that reverse the text, are spelt out."""
    return printable(value) if type(value) is str and not value.isprintable() else value


def _clock(when: float | str) -> str:
    text = when if isinstance(when, str) else rfc3339(when)
    return text.replace("T", " ").removesuffix("Z")


def _percent(part: float, whole: float, digits: int = 2) -> str:
    return f"{100 * part / whole if whole else 0:.{digits}f}%"
