"""How one workload divides into gangs, and how large they are."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

from npu_cluster.workloads.base import Outline, Place
from npu_cluster.workloads.native_group import NativeGroup
from npu_cluster.workloads.owner import Owner
from npu_cluster.workloads.pod_group import PodGroup, is_automatic
from npu_core.options import (
    PREEMPTIBLE,
    QUEUE_KEYS,
    TIME_LIMIT,
    USER,
    LabelReader,
    OptionPairs,
    Options,
    read_options,
)
from npu_core.workloads import Pod, Ref

_NO_ADAPTER = Outline(coupled=False)


@dataclass(frozen=True, slots=True)
class Terms:
    """What a gang's labels and annotations ask for."""

    options: Options
    queue: str  # by our key
    volcano_queue: str
    time_limit: float
    preemptible: bool
    user: str


@dataclass(frozen=True)
class Blueprint:
    """Everything about a workload but its pods. While it stays equal, so do their gangs."""

    id: str
    ref: Ref | None = None  # what re-creates its pods
    owner: Owner | None = None  # None also for a kind that has no adapter
    wrapper: Owner | None = None  # the TrainJob above a JobSet
    group: PodGroup | None = None  # the one that gives it its id, or a native one that it has made
    shared: OptionPairs = frozenset()  # of the workloads that share the group, if several do
    admitted: bool = False  # Kueue has a Workload for it
    gone: bool = False  # its owner no longer exists
    problem: str = ""
    sub_healthy: str = "graceExit"

    @property
    def outline(self) -> Outline:
        return self.owner.outline if self.owner else _NO_ADAPTER

    @property
    def top(self) -> Owner | None:
        """The object that a stop or a suspension goes to."""
        return self.wrapper or self.owner

    @property
    def instance_of(self) -> Ref | None:
        return self.owner.instance_of if self.owner else None

    @cached_property
    def managed(self) -> bool:
        """Whether Kueue or a parent would undo a change of its spec. A CronJob undoes nothing."""
        if not (top := self.top):
            return False
        adopted = bool(top.parent and top.parent.kind != "CronJob")
        return self.admitted or top.queued or adopted or top.adapter.is_delegated(top.item)

    @cached_property
    def _pairs(self) -> OptionPairs:
        sources = (self.owner, self.wrapper, self.group)
        return self.shared.union(*(source.options for source in sources if source))

    def terms(self, pods: Iterable[Pod], group: PodGroup | None) -> Terms:
        pairs = self._pairs
        # During a rollout only the new template counts, or changing a label would stop it.
        if not (self.outline.rolling and self.owner and self.owner.uses_npus):
            pairs = pairs.union(*{pod.options for pod in pods})
        recover = None
        if group:
            recover = group.process_recover
            pairs |= {pair for pair in group.options if pair[0] == "ProcessRecoverStrategy"}
        return _read_terms(pairs, recover, self.sub_healthy)

    def size(self, options: Options, replicas: int) -> int:
        """How many of the main gang's pods must start together. 0 if nothing says."""
        outline, by_group = self.outline, self._group_minimum(replicas)
        if options.gang_size:
            return options.gang_size
        if options.min_available and by_group <= 1:
            return options.min_available
        # Blocks, levels and switches are planned for the whole job, whatever its minimum.
        if options.spans_pods or (options.ring_controller and not outline.coupled):
            return max(replicas, by_group)
        return by_group or outline.minimum or (replicas if outline.coupled else 0)

    def is_independent(self, options: Options) -> bool:
        """Whether each pod of the main gang is a gang of its own."""
        replicas = sum(role.replicas for role in self.outline.roles)
        if self.instance_of or (self.owner and replicas <= 1) or self.size(options, replicas) > 1:
            return False
        if options.gang_size == 1:
            return True
        if not (self.ref or self.group or options.min_available):
            return False  # bare pods that share a gang's name, and lack its size
        tied = options.spans_pods or options.network_topology or self.topology_rules
        return not self.outline.coupled and (options.min_available == 1 or not tied)

    @property
    def topology_rules(self) -> bool:
        group = self.group
        labelled = isinstance(group, NativeGroup) and group.domain_label
        return bool(self.outline.topology or (group and group.topology) or labelled)

    def place(self, pod: Pod) -> Place:
        return self.owner.adapter.place(self.owner.outline, pod) if self.owner else Place()

    def _group_minimum(self, replicas: int) -> int:
        if not (group := self.group):
            return 0
        # A controller's own group may count pods of other gangs, such as a TrainJob's initializers.
        own = group.controller and self.top and group.controller.uid == self.top.ref.uid
        return min(group.minimum, replicas) if own else group.minimum


def names_its_workload(name: str, owner: Owner | None) -> bool:
    """Whether a PodGroup of this name stands for the whole workload, and so gives it its id."""
    by_groups = bool(owner and "" in owner.outline.series)
    return bool(name) and not is_automatic(name) and not by_groups


@lru_cache(maxsize=1024)
def _read_terms(pairs: OptionPairs, process_recover: str | None, sub_healthy: str) -> Terms:
    spellings: dict[str, dict[str, str]] = defaultdict(dict)
    for key, value in sorted(pairs):
        spellings[key].setdefault(value.lower(), value)
    values = {key: "|".join(filter(None, found.values())) for key, found in spellings.items()}
    if process_recover is not None:
        values["process-recover-enable"] = process_recover
    options, reader = read_options(values, sub_healthy), LabelReader(values)
    ours, *volcanos = map(reader.text, QUEUE_KEYS)
    # Volcano's controllers write `default` beside whatever the user has named.
    named = sorted({name for text in volcanos for name in text.split("|")} - {"", "default"})
    time_limit, preemptible = reader.duration(TIME_LIMIT), reader.switch(PREEMPTIBLE)
    options = replace(options, warnings=(*options.warnings, *reader.problems))
    return Terms(options, ours, "|".join(named), time_limit, preemptible, reader.text(USER))
