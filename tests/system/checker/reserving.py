"""Invariants 5 and 10: for whom chips may be kept, and for how long a loan may delay them."""

from tests.system.checker.facts import chips_of
from tests.system.steps import workload_of
from tests.system.virtual_time import now

RELEASE_SECONDS = 10
START_SECONDS = 25


class Reserving:
    def __init__(self, facts):
        self._facts = facts
        self._useless = {}  # gang id -> since when its reservation has had no use
        self._gathering = {}  # gang id and chip -> since when it has been reserved
        self._delayed = {}  # gang id -> since when only borrowers have been in its way

    def observe(self, change):
        if change.item["metadata"]["name"] == "npusched-schedule":
            waiting = [r for r in self._facts.reservations() if r["reason"] == "waiting"]
            keys = ((each["gang"], chip) for each in waiting for chip in chips_of(each))
            self._gathering = {key: self._gathering.get(key, now()) for key in keys}

    def tick(self):
        facts, useless, delayed = self._facts, {}, {}
        for reservation in facts.reservations():
            gang, workload = reservation["gang"], workload_of(reservation["gang"])
            if facts.is_overdue(reservation["until"], RELEASE_SECONDS):
                facts.flag(5, f"the reservation of {workload} has not ended")
            if not self._has_use(workload):
                useless[gang] = self._useless.get(gang, now())
                if facts.is_overdue(useless[gang], RELEASE_SECONDS):
                    facts.flag(5, f"chips are kept for {workload}, which has no use for them")
            elif self._waits_only_for_borrowers(gang, chips_of(reservation)):
                delayed[gang] = self._delayed.get(gang, now())
                grace = facts.setting("graceOverTime", default=900)
                if facts.is_overdue(max(delayed[gang], facts.last_step), grace + START_SECONDS):
                    facts.flag(10, f"a borrower has delayed {workload} past its grace period")
        for spare in (each for each in facts.spares() if each["chips"]):
            key, workload = (spare["gang"], "spare"), workload_of(spare["gang"])
            away = any(workload_of(each["gang"]) == workload for each in facts.reservations())
            if not (facts.live(workload) or away):
                useless[key] = self._useless.get(key, now())
                if facts.is_overdue(useless[key], RELEASE_SECONDS):
                    facts.flag(5, f"spares are kept for {workload}, which does not run")
        self._useless, self._delayed = useless, delayed

    def _has_use(self, workload):
        facts = self._facts
        if not facts.is_active(workload):
            return False
        leaving = any(
            x.workload == workload and x.holds_chips and not x.live for x in facts.lives.values()
        )
        return leaving or not facts.is_whole(workload)

    def _waits_only_for_borrowers(self, gang, chips):
        facts = self._facts
        in_the_way = [life for life in facts.live() if life.chips & chips]
        return in_the_way and all(
            facts.label(life.workload, "npusched.io/preemptible")
            and all(
                self._gathering.get((gang, chip), now()) < self._had_since(life, chip) - 1
                for chip in life.chips & chips
            )
            for life in in_the_way
        )

    def _had_since(self, life, chip):
        """The successor of a lost or moved pod goes on with its allocation, and is no borrower."""
        own = (x for x in self._facts.lives.values() if x.workload == life.workload)
        return min(x.bound for x in own if chip in x.chips and (x is life or not x.evicted))
