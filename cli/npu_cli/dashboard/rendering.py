"""Fills the templates. Every value is escaped, so users' text stays text."""

import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from urllib.parse import urlencode

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup, escape

from npu_cli.accounting import formats, incidents
from npu_cli.accounting.periods import length, rfc3339
from npu_cli.views.booked import describe_booking
from npu_cli.views.placements import spans
from npu_cli.views.source import describe_origin
from npu_core.scheduling.wording import describe_amount
from npu_core.text import printable

FOLDER = Path(__file__).parent
STATIC = FOLDER / "static"
_MOMENT = re.compile(r"(\d{4}-\d\d-\d\d)[T ](\d\d:\d\d:\d\d)(?:Z| UTC)")
_CODE = re.compile(r"`([^`]+)`")
_REQUEST = re.compile(r"GET /\S*: |(https?://[^/\s]+)/\S*")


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
        "share": formats.share,
        "busy": formats.percent,
        "span": length,
        "clock": _clock,
        "number": "{:,}".format,
        "chips": lambda chips: f"{round(chips, 2):,g}",
        "ranges": spans,
        "percent": _percent,
        "prose": prose,
        "first_sentence": lambda text: re.split(r"(?<=\.) (?=[A-Z])", text)[0],
        "without_paths": without_paths,
        "query": _query,
        "stages": incidents.stages,
        "where": incidents.where,
    }
    environment.globals |= {
        "goodput_times": formats.TIMES,
        "labels": formats.labels,
        "describe_amount": describe_amount,
        "describe_booking": describe_booking,
        "describe_origin": describe_origin,
    }
    return environment


def prose(text: str) -> Markup:
    """A sentence that was written for a terminal, with its times and commands set for a page."""
    escaped = str(escape(printable(text)))
    return Markup(_CODE.sub(r"<code>\1</code>", _MOMENT.sub(r"<time>\1 \2 UTC</time>", escaped)))


def without_paths(error: str) -> str:
    """An API error, without the path and the query of its request."""
    return _REQUEST.sub(r"\1", error)


def _query(fields: Mapping[str, str]) -> str:
    return urlencode({name: value for name, value in fields.items() if value})


def _visible(value: object) -> object:
    """Control characters, such as those that reverse the text, are spelt out."""
    return printable(value) if type(value) is str and not value.isprintable() else value


def _clock(when: float | str) -> str:
    text = when if isinstance(when, str) else rfc3339(when)
    return text.replace("T", " ").removesuffix("Z")


def _percent(part: float, whole: float, digits: int = 2) -> str:
    return f"{100 * part / whole if whole else 0:.{digits}f}%"
