"""Settings for who shares the cluster, and the order in which waiting gangs start."""

from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from npu_cluster.settings.base import Section, SettingsError
from npu_core.scheduling.queues.tree import EACH_KIND, ROOT, Queue, QueueTree, chips_in

Amount = dict[str, Annotated[int, Field(ge=0)]]


class QueueRules(Section):
    hold_after_seconds: float = Field(2, ge=0)
    """How long the first waiting gang waits before freed nodes are held for it."""

    longest_hold_seconds: float = Field(7 * 86400, gt=0)
    """How long a waiting gang keeps the nodes it has gathered, behind jobs that will end."""

    pause_seconds: float = Field(60, ge=0)
    """After a waiting gang's hold has run out, how long until it may have another."""

    preemption: bool = True
    """Let a job stop whole jobs of lower priority, when that makes it fit."""

    order: Literal["age", "shortest"] = "age"
    """Among jobs of one queue and priority: the oldest first, or those with short time limits
    first, until another has waited too long."""

    reclaim: bool = False
    """Also evict for shares that come from `weight` alone. `deserved` and `guarantee` need no
    switch."""

    min_run_seconds: float = Field(30, ge=0)
    """How long a job runs before another queue may take its chips back."""

    turn_seconds: float = Field(7200, gt=0)
    """How long a preemptible job runs before it yields to a waiting one that has run less."""

    half_life_seconds: float = Field(86400, gt=0)
    """After this long, a queue's past use counts half as much against it."""


class QueueSpec(Section):
    weight: int = Field(1, ge=1)
    """Its part of the chips that no queue deserves, among the queues that have jobs."""
    deserved: Amount | None = None
    """Chips that it may take back from borrowers. Like the next two: a number, which holds for
    each kind of chip, or a map such as `{huawei.com/Ascend910: 64}`."""
    capability: Amount | None = None
    """Chips that it never exceeds."""
    guarantee: Amount | None = None
    """Chips that are kept for it even while it is idle."""
    reclaimable: bool = True
    """Whether its jobs may be evicted while it is above its share."""
    priority: int = 0
    """Higher is served first and reclaimed from last."""
    parent: str = ROOT
    """The queue whose share it divides with its siblings. Jobs go in queues without children."""
    namespaces: tuple[str, ...] = ()
    """Who may use it; unset means everyone. A namespace's default is the first queue to list it."""
    closed: bool = False
    """Start none of its jobs. Running ones stay."""

    @field_validator("deserved", "capability", "guarantee", mode="before")
    @classmethod
    def _number_or_map(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            if not str(given).isdigit():
                raise ValueError("it should be a number of chips, or a map of them by resource")
            return {EACH_KIND: given}
        given = given.get("resource", given)  # as a Volcano Queue nests its guarantee
        if isinstance(given, dict) and not all(str(k).startswith("huawei.com/") for k in given):
            raise ValueError("only chips are shared: use keys such as huawei.com/Ascend910")
        return given

    @field_validator("namespaces", mode="before")
    @classmethod
    def _one_or_several(cls, given: Any) -> Any:
        return given.replace(",", " ").split() if isinstance(given, str) else given

    def given(self) -> dict[str, Any]:
        """The fields that the file sets. They override those of a Volcano Queue of that name."""
        return {name: getattr(self, name) for name in self.model_fields_set}


class QueueSettings(Section):
    queue: QueueRules = Field(default_factory=QueueRules)
    queues: dict[str, QueueSpec] = Field(default_factory=dict)
    """Teams' shares of the cluster, by name."""

    @field_validator("queues", mode="before")
    @classmethod
    def _a_bare_name_is_a_queue(cls, given: Any) -> Any:
        return {k: v or {} for k, v in given.items()} if isinstance(given, dict) else given

    def queue_tree(self) -> QueueTree:
        return QueueTree(Queue(name, **spec.given()) for name, spec in self.queues.items())

    def check_queues(self, resources: frozenset[str]) -> None:
        """Raises SettingsError for amounts that contradict each other or name no known chip."""
        tree = self.queue_tree()
        for name in self.queues:
            queue = tree.queues[name]
            if name not in tree.lineage and self._ancestor_is_itself(name):
                raise SettingsError(f"queues.{name}.parent leads back to {name}. Change it.")
            named = {*queue.deserved, *queue.capability, *queue.guarantee} - {EACH_KIND}
            if unknown := sorted(named - resources):
                known = ", ".join(sorted(resources))
                raise SettingsError(f"queues.{name} names {unknown[0]}. Use one of: {known}.")
            for resource in sorted(resources):
                _check_amounts(queue, [tree.queues[each] for each in tree.children[name]], resource)

    def _ancestor_is_itself(self, name: str) -> bool:
        # A parent that is not in this file may be a Volcano Queue.
        ancestor = name
        for _ in self.queues:
            if (ancestor := self.queues.get(ancestor, QueueSpec()).parent) == name:
                return True
        return False


def _check_amounts(queue: Queue, children: list[Queue], resource: str) -> None:
    most = chips_in(queue.capability, resource)
    for field in ("guarantee", "deserved"):
        own = chips_in(getattr(queue, field), resource)
        below = sum(chips_in(getattr(child, field), resource) or 0 for child in children)
        if own is not None and below > own:
            raise SettingsError(
                f"queues.{queue.name}.{field} is {own}, but its children's add up to {below}. "
                "Raise it, or lower theirs."
            )
        if most is not None and (own or below) > most:
            raise SettingsError(
                f"queues.{queue.name}.capability is {most}, which is less than the {field} of "
                f"{own or below}. Raise it, or lower that."
            )
