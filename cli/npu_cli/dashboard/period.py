"""The report that an address asks for."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from npu_cli.accounting.periods import ChoiceError, read_moment
from npu_cli.accounting.report import read_grouping, report
from npu_cluster.kube.api import Json
from npu_core.ledger.entries import Ledger

DEFAULTS = {"since": "30d", "until": "", "by": "queue"}
# In an address, the `+` of a time zone reads as a space.
_ZONE = re.compile(r"([T ]\d\d[\d:.]*) (\d\d(:?\d\d)?)$")


def fields_of(query: Mapping[str, str]) -> dict[str, str]:
    return {
        name: _ZONE.sub(r"\1+\2", query.get(name, "").strip()) or default
        for name, default in DEFAULTS.items()
    }


@dataclass(frozen=True)
class Period:
    since: float
    until: float | None  # None: as far as the ledger goes
    by: list[str]

    @classmethod
    def read(cls, fields: Mapping[str, str], now: float) -> "Period":
        since = read_moment(fields["since"], now)
        until = read_moment(fields["until"], now) if fields["until"] else None
        if since >= (now if until is None else until):
            raise ChoiceError(f"The period must begin before {fields['until'] or 'now'}.")
        return cls(since, until, read_grouping(fields["by"]))

    def report(self, ledger: Ledger) -> Json:
        until = ledger.until if self.until is None else self.until
        return report(ledger, self.since, until, self.by)
