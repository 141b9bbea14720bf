"""Settings for the record of who used which chips."""

from pydantic import Field

from npu_cluster.settings.base import Section


class LedgerLimits(Section):
    days: float = Field(90, gt=0, le=3660)
    """How long the ledger keeps what `report` and `history` show."""

    max_bytes: int = Field(32 * 2**20, ge=2**20, le=2**30)
    """The most that it stores. Beyond this, the oldest jobs are summarised into daily totals."""


class LedgerSettings(Section):
    ledger: LedgerLimits = Field(default_factory=LedgerLimits)
