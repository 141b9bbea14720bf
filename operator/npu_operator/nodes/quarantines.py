"""Keeps the quarantine ConfigMap. It is the only record, so deleting it pardons everything."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from functools import partial

from npu_cluster.cache.maintenance import is_asked_to_move
from npu_cluster.kube.api import Json
from npu_cluster.kube.config_maps import SharedMap
from npu_cluster.store.quarantine import LIFT, NAME, quarantine_data, read_records
from npu_core.health import SLOW_NETWORK_CODES, SLOW_NODE_CODES
from npu_core.recovery import quarantine
from npu_core.recovery.quarantine import QuarantineRecord
from npu_core.recovery.track_record import AVOIDED, SLOW_NETWORK, SLOW_NODE
from npu_core.text import utc
from npu_core.workloads import Pod
from npu_operator.context import Context
from npu_operator.nodes.downtime import Downtime
from npu_operator.nodes.fleet import Fleet
from npu_operator.publishing.publisher import watch_over

MAX_PENDING = 50_000
WARNINGS = ("Quarantined", "NodeCheckFailed")

Change = Callable[[QuarantineRecord], QuarantineRecord]


class Quarantines:
    def __init__(self, context: Context, fleet: Fleet) -> None:
        self._cache, self._fleet = context.cache, fleet
        self._recorder, self._downtime = context.recorder, Downtime(context.cache, fleet)
        self._news: list[tuple[str, str, str]] = []  # Events to emit once the edit is stored
        self._unhealthy: dict[str, int] = {}
        self._slow: dict[str, set[str]] = {SLOW_NODE: set(), SLOW_NETWORK: set()}
        self._pending: deque[tuple[str, float, Change]] = deque()
        self._editing: Mapping[str, QuarantineRecord] = {}
        self._applied = 0
        self.config_map = SharedMap(
            context.api, context.cache.settings.namespace, NAME, self._edit, self._saved
        )
        for node in self._cache.inventory.machines:
            self._node_changed(node)
        fleet.listeners.append(self._node_changed)
        self._cache.pod_listeners.append(self._pod_changed)
        self._cache.settings_listeners.append(self.config_map.touch)
        self.config_map.touch()  # someone may have asked for a pardon while nobody led

    def amend(self, node: str, change: Change) -> None:
        """Apply the change to the node's stored record. It runs again if the write is lost."""
        if len(self._pending) < MAX_PENDING:
            self._pending.append((node, self._cache.clock.now(), change))
        self.config_map.touch()

    def note_avoided(self, node: str) -> None:
        """Put in the node's record that someone has taken a job off it. Repeats do not add up."""
        self._mark(node, AVOIDED)

    def blame(self, node: str, gang_id: str) -> None:
        now, rules = self._cache.clock.now(), self._cache.policy.recovery

        def change(record: QuarantineRecord) -> QuarantineRecord:
            room = quarantine.may_bar_another(self._editing, len(self._fleet.npu_nodes), now, rules)
            return quarantine.blame(record, gang_id, now, rules, may_bar=room)

        self.amend(node, change)

    def _mark(self, node: str, cause: str) -> None:
        self.amend(node, partial(quarantine.mark, cause=cause, now=self._cache.clock.now()))

    def _pod_changed(self, before: Pod | None, after: Pod | None) -> None:
        if before and is_asked_to_move(before) and not (after and after.live):
            self.note_avoided(before.node)

    def _node_changed(self, node: str) -> None:
        health, now = self._cache.health(node), self._cache.clock.now()
        rules = self._cache.policy.recovery
        for name, down in self._downtime.changes(node, health, now):
            self.amend(name, partial(quarantine.observe_node, down=down, now=now, policy=rules))
        for cause, codes in ((SLOW_NODE, SLOW_NODE_CODES), (SLOW_NETWORK, SLOW_NETWORK_CODES)):
            if health.reports(codes) != (node in self._slow[cause]):
                self._slow[cause] ^= {node}
                self._mark(node, cause)
        if not health.exists:
            self._unhealthy.pop(node, None)
            self.config_map.touch()
        elif health.devices and health.devices.unhealthy != self._unhealthy.get(node):
            self._unhealthy[node] = chips = health.devices.unhealthy
            self.amend(node, partial(quarantine.observe, unhealthy=chips, now=now, policy=rules))

    def _edit(self, config_map: Json) -> None:
        stored, rules = read_records(config_map), self._cache.policy.recovery
        self._editing = records = dict(stored)
        for node, at, change in self._pending:
            record = records.get(node, QuarantineRecord())
            records[node] = change(quarantine.forgiven(record, at, rules))
        notes = config_map["metadata"].get("annotations") or {}
        for key in [key for key in notes if key.startswith(LIFT)]:
            node, _, chip = notes.pop(key).partition("/")
            if node in records:
                number = int(chip) if chip.isdecimal() and len(chip) < 5 else None
                records[node] = quarantine.lifted(records[node], number)
        self._applied, now = len(self._pending), self._cache.clock.now()
        kept = {
            node: rest
            for node, record in records.items()
            if node in self._cache.inventory.machines
            and (rest := quarantine.forgiven(record, now, rules)) != QuarantineRecord()
        }
        if kept != stored:
            config_map["data"] |= quarantine_data(kept)
        self._news = list(_news(stored, kept, now))
        self._news += _news_of_checks(stored, kept) if rules.checks_nodes else ()
        watch_over(config_map)

    def _saved(self) -> None:
        for _ in range(self._applied):
            self._pending.popleft()
        self._applied = 0
        for node, reason, message in self._news:
            self._recorder.emit_on_node(node, reason, message, warning=reason in WARNINGS)


def _news(
    before: Mapping[str, QuarantineRecord], after: Mapping[str, QuarantineRecord], now: float
) -> Iterator[tuple[str, str, str]]:
    nothing = QuarantineRecord()
    for node in before.keys() | after.keys():
        was, bars = (quarantine.in_force(each.get(node, nothing), now) for each in (before, after))
        if set(bars) - set(was):
            parts = (f"{bar.subject} until {utc(bar.until)}, as {bar.reason}" for bar in bars)
            yield node, "Quarantined", f"No new NPU pods on {'; '.join(parts)}."
        elif lifted := [bar.subject for bar in was if bar not in bars]:
            yield node, "QuarantineLifted", f"New pods may use {', '.join(lifted)} again."


def _news_of_checks(
    before: Mapping[str, QuarantineRecord], after: Mapping[str, QuarantineRecord]
) -> Iterator[tuple[str, str, str]]:
    for node, record in before.items():
        was, check = record.check, after.get(node, QuarantineRecord()).check
        if check.failures > was.failures:
            yield node, "NodeCheckFailed", f"{check.problem}. Next attempt: {utc(check.retry)}."
        elif was.chips & ~check.chips:
            yield node, "NodeCheckPassed", f"It has passed the check due since {utc(was.since)}."
