"""Read CSV as spreadsheets and people write it, and name the line of anything unclear."""

import csv
import io
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path

import charset_normalizer

from npu_core.options import LabelReader, quoted

HEADER_WITHIN = 30  # lines
LARGEST = 1e12
DELIMITERS = ",;\t|"
# A spreadsheet stores a date as days since 1900. These are the years 1970 to 2099.
SERIAL_DATES = (25569, 73050)
LONGEST_TRACE_DAYS = 3660
_SECONDS = r"[(\[](s|secs?|seconds)[)\]]"
_CLOCK = re.compile(r"(?:(\d{1,6})-)?(\d{1,6}):([0-5]\d):([0-5]\d(?:\.\d+)?)")
_PLAIN = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.IGNORECASE)
_GROUPED = r"[+-]?[1-9]\d{{0,2}}(\{group}\d{{3}})+(\{point}\d+)?"


class TraceError(Exception):
    """The message names the file, the place, the cause and the fix."""


@dataclass(frozen=True, slots=True)
class Row:
    place: str
    cells: Mapping[str, str]
    points: str  # the decimal marks that the file may be using

    def error(self, column: str, problem: str) -> TraceError:
        text = self.cells.get(column, "")
        what = f"{quoted(text)} {problem}" if text else "is empty: fill it in or remove the row"
        return TraceError(f"{self.place}: {column} {what}.")

    def number(self, column: str, least: float = -LARGEST) -> float:
        values = {_number(self.cells.get(column, ""), point) for point in self.points} - {None}
        if len(values) > 1:
            raise self.error(column, "could have decimals or thousands: write it without either")
        value = values.pop() if values else None
        if value is None:
            raise self.error(column, "is not a number: write digits only, without a unit")
        if not least <= value <= LARGEST:
            raise self.error(column, f"is out of range: use {least:g} to {LARGEST:g}")
        return value

    def whole(self, column: str, least: float = -LARGEST) -> int:
        value = self.number(column, least)
        if value != int(value):
            raise self.error(column, "is not a whole number: round it")
        return int(value)

    def length(self, column: str) -> float:
        """Seconds, or [days-]hours:minutes:seconds."""
        if clock := _CLOCK.fullmatch(self.cells.get(column, "")):
            days, hours, minutes, seconds = (float(part or 0) for part in clock.groups())
            return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
        return self.number(column, least=0)

    def limit(self, column: str) -> float:
        """A length, or a time such as `4h`. 0 if there is none."""
        text = self.cells.get(column, "")
        if text.lower() in ("", "unlimited"):
            return 0.0
        if not text[-1].isalpha():
            return self.length(column)
        if seconds := LabelReader(self.cells).duration(column):
            return seconds
        raise self.error(column, "is not a time: write seconds, 4h, 2d or 1-12:00:00")

    def switch(self, column: str) -> bool:
        text = self.cells.get(column, "").lower()
        if text in ("on", "true", "yes", "y", "1", "1.0"):
            return True
        if text in ("off", "false", "no", "n", "0", "0.0", ""):
            return False
        raise self.error(column, "is neither on nor off: write true or false")

    def moment(self, column: str) -> float:
        """Seconds from any origin, or a date with the year first."""
        text = self.cells.get(column, "")
        if not re.match(r"\d+[-/]\w+[-/]\d|.*\b[A-Za-z]{3,}\.? \d|\d{1,2}\.\d{1,2}\.\d{4}", text):
            return self.number(column)
        try:
            when = datetime.fromisoformat(text.replace("/", "-"))
        except ValueError:
            raise self.error(column, "is an unclear date: write 2025-01-31 14:30:00") from None
        return when.replace(tzinfo=when.tzinfo or UTC).timestamp()


def read_text(path: Path) -> str:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise TraceError(f"{path}: {error.strerror}.") from None
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
        raise TraceError(f"{path} is a workbook or an archive: save or unpack it as CSV.")
    # Latin-1 stands for every legacy encoding, since what we read of a file is ASCII.
    encodings = ["utf_8", "utf_16", "latin_1"]
    return str(charset_normalizer.from_bytes(data, cp_isolation=encodings, threshold=1e9).best())


def read_table(
    path: Path,
    text: str,
    columns: Mapping[str, Sequence[str]],
    optional: Sequence[str] = (),
    moments: Sequence[str] = (),
) -> list[Row]:
    """`columns` maps each name to the other headings that mean it. `moments` hold dates."""
    names = {_key(alias): name for name in columns for alias in (name, *columns[name])}
    required = [name for name in columns if name not in optional]
    try:
        delimiter, start = _find_header(path, text, names, required)
        (_, header), *lines = _lines(text, delimiter, start)
    except csv.Error as error:
        raise TraceError(f"{path} cannot be read as CSV ({error}): check its quotes.") from None
    keys = [names.get(_key(heading), "") for heading in header]
    if repeated := next((key for key in keys if key and keys.count(key) > 1), None):
        raise TraceError(f"{path}: several columns mean {repeated}: keep one.")
    rows = []
    for number, cells in lines:
        if not any(cells) or cells == header or (cells[0][:1] == "#" and not any(cells[2:])):
            continue
        if any(cells[len(header) :]):
            raise TraceError(
                f"{path}, line {number}: more cells than headings: "
                f"put quotes around values that contain {delimiter!r}."
            )
        rows.append((number, {k: cell for k, cell in zip(keys, cells, strict=False) if k}))
    points = _decimal_marks([cell for _, cells in rows for cell in cells.values()], delimiter)
    table = [Row(f"{path}, line {number}", cells, points) for number, cells in rows]
    for key, heading in zip(keys, header, strict=True):
        if key in moments and not re.search(_SECONDS, heading.lower()):
            _refuse_serial_dates(table, key)
    return table


def _refuse_serial_dates(rows: Sequence[Row], column: str) -> None:
    """They could as well be seconds, and then a trace of months would be replayed in a minute."""
    values = [_number(row.cells.get(column, ""), row.points[0]) or 0 for row in rows]
    first, last = min(values, default=0), max(values, default=0)
    if SERIAL_DATES[0] <= first and last <= min(SERIAL_DATES[1], first + LONGEST_TRACE_DAYS):
        raise rows[0].error(
            column,
            "looks like a spreadsheet's serial date: format the column as 2025-01-31 14:30:00, "
            f"or head it `{column} (s)` if it does hold seconds",
        )


def _key(heading: str) -> str:
    """`Duration (s)` is `duration`. Any other unit stays, so the column is not misread."""
    return re.sub(rf"{_SECONDS}|[\W_]", "", _clean(heading).lower())


def _lines(text: str, delimiter: str, start: int) -> list[tuple[int, list[str]]]:
    below = islice(io.StringIO(text, newline=None), start, None)
    reader = csv.reader(below, delimiter=delimiter, skipinitialspace=True)
    return [(start + reader.line_num, [_clean(cell) for cell in row]) for row in reader]


def _clean(cell: str) -> str:
    cell = unicodedata.normalize("NFKC", cell).replace("\N{MINUS SIGN}", "-")
    return re.sub("[\u200b\ufeff\x1a]", "", cell).strip().removeprefix("=").strip("\"'")


def _find_header(
    path: Path, text: str, names: Mapping[str, str], required: Sequence[str]
) -> tuple[str, int]:
    """The delimiter, and how many lines of titles come before the header."""
    missing = list(required)
    for index, line in enumerate(islice(io.StringIO(text, newline=None), HEADER_WITHIN)):
        cells = re.findall(f"[^{DELIMITERS}]*[{DELIMITERS}]?", line)
        known = [cell for cell in cells if _key(cell) in names]
        absent = [name for name in required if name not in {names[_key(cell)] for cell in known}]
        if not absent:
            # Other headings are left out of the sample, since they may hold any punctuation.
            return csv.Sniffer().sniff("".join(known), DELIMITERS).delimiter, index
        missing = min(missing, absent, key=len)
    raise TraceError(
        f"{path} has no column {', '.join(missing)}. "
        f"It needs a header row with {', '.join(required)}, and times in seconds."
    )


def _number(text: str, point: str) -> float | None:
    group = "," if point == "." else "."
    text = re.sub(r"(?<=\d)[ '\N{RIGHT SINGLE QUOTATION MARK}](?=\d{3}(\D|$))", "", text)
    if re.fullmatch(_GROUPED.format(group=group, point=point), text):
        text = text.replace(group, "")
    if group in text or not _PLAIN.fullmatch(text := text.replace(point, ".")):
        return None
    return float(text)


def _decimal_marks(cells: Sequence[str], delimiter: str) -> str:
    """One number that reads only one way settles it for the whole file."""
    marked = [cell for cell in cells if "." in cell or "," in cell]
    readings = {tuple(_number(cell, point) is not None for point in ".,") for cell in marked}
    if ((True, False) in readings) != ((False, True) in readings):
        return "." if (True, False) in readings else ","
    return "." if delimiter == "," and not any("," in cell for cell in marked) else ".,"
