"""What administrators have ordered must hold: bookings (invariants 5 and 10), and a pause."""

import json
import math

from tests.system.models.api_server import key_of, node_of
from tests.system.models.patches import dig
from tests.system.virtual_time import EPOCH, now

NOTICE_SECONDS = 5  # a plan that was made before an order may be bound this long after it
RELEASE_SECONDS = 10


class Steering:
    def __init__(self, facts):
        self._facts, self._orders = facts, {}
        self._paused = math.inf  # since when
        self._booked = {}  # a booking's name, its start and a node -> since when it has had it
        self._unclaimed = {}  # a booking's name -> since when its nodes have been kept for nothing

    def observe(self, change):
        facts, name = self._facts, key_of(change.item)[1]
        if name == "npusched-steering":
            self._orders = json.loads(dig(change.new, "data", "steering.json") or "{}")
            self._paused = min(self._paused, now()) if self._orders.get("pause") else math.inf
        elif name == "npusched-schedule":
            keys = ((b["gang"], b["since"], n) for b in self._bookings() for n in b["chips"])
            self._booked = {key: self._booked.get(key, now()) for key in keys}
        elif change.plural == "pods" and change.old and not node_of(change.old):
            life = facts.lives.get(change.item["metadata"]["uid"])
            if life and life.workload != "check":
                self._judge_binding(life, name)

    def _bookings(self):
        return self._facts.schedule.get("bookings", ())

    def _judge_binding(self, life, name):
        facts, workload = self._facts, life.workload
        earlier = [x for x in facts.lives.values() if x.workload == workload and x is not life]
        if not earlier and facts.is_overdue(self._paused, NOTICE_SECONDS):
            facts.flag("pause", f"{name} started while scheduling was paused")
        returns = any(node_of(each.pod) == node_of(life.pod) for each in earlier)
        if returns or facts.label(workload, "npusched.io/preemptible"):
            return
        ends = now() + (facts.time_limit(workload) or math.inf)
        for each in filter(self._is_ordered, self._bookings()):
            since = self._booked.get((each["gang"], each["since"], node_of(life.pod)), math.inf)
            start, end = each["since"] - EPOCH, each["until"] - EPOCH
            own = each["queue"] == life.queue and now() > start - 1
            inside = now() < end - 1 and ends > start + NOTICE_SECONDS
            if inside and not own and facts.is_overdue(since, NOTICE_SECONDS):
                facts.flag(10, f"{name} took a node of booking {each['gang']}")

    def _is_ordered(self, booking):
        asked = ((b["name"], b["start"]) for b in self._orders.get("bookings", ()))
        return (booking["gang"], booking["since"]) in asked and now() < booking["until"] - EPOCH

    def tick(self):
        ended = (each["gang"] for each in self._bookings() if not self._is_ordered(each))
        self._unclaimed = {name: self._unclaimed.get(name, now()) for name in ended}
        for name, since in self._unclaimed.items():
            if self._facts.is_overdue(since, RELEASE_SECONDS):
                self._facts.flag(5, f"nodes are kept for booking {name}, which has ended")
