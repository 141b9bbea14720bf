"""Settings for who shares the cluster, and the order in which waiting gangs start."""

from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from npu_cluster.settings.base import Section, SettingsError
from npu_core.options import A_DURATION, quoted, read_duration, write_duration
from npu_core.scheduling.queues.tree import EACH_KIND, ROOT, Queue, QueueTree, chips_in
from npu_core.shapes import HOST_RESOURCES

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
    """Chips that it may take back from borrowers. Like the next three: a number, which holds for
    each resource, or a map by resource, hardware kind or pool, such as `{910b-module-x8: 64}`."""
    capability: Amount | None = None
    """Chips that it never exceeds."""
    guarantee: Amount | None = None
    """Chips that are kept for it even while it is idle."""
    per_user: Amount | None = None
    """Chips that one user's jobs in it never exceed together."""
    pools: tuple[str, ...] = ()
    """The pools or hardware kinds that its jobs are confined to; unset means all nodes."""
    default_time_limit: float | None = None
    """The time limit of its batch jobs that set none, such as `4h`. Unset: `maxTimeLimit`."""
    max_time_limit: float | None = None
    """A batch job with a longer time limit does not start."""
    idle_timeout: float | None = None
    """A job whose chips have all been unused for so long is warned, and then is the first to make
    way for one that waits. It needs `metrics.prometheusUrl`."""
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

    @field_validator("deserved", "capability", "guarantee", "per_user", mode="before")
    @classmethod
    def _number_or_map(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            if not str(given).isdigit():
                raise ValueError(
                    "it should be a number of chips, or a map of them by resource, kind or pool"
                )
            return {EACH_KIND: given}
        given = given.get("resource", given)  # as a Volcano Queue nests its guarantee
        if isinstance(given, dict) and any(key in given for key in HOST_RESOURCES):
            raise ValueError("only chips are shared: use keys such as huawei.com/Ascend910")
        return given

    @field_validator("default_time_limit", "max_time_limit", "idle_timeout", mode="before")
    @classmethod
    def _a_length_of_time(cls, given: Any) -> float:
        if not (seconds := read_duration(f"{given}s" if isinstance(given, float) else str(given))):
            raise ValueError(f"it should be {A_DURATION}")
        return seconds

    @field_validator("namespaces", "pools", mode="before")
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

    def check_queues(self, resources: frozenset[str], pools: frozenset[str]) -> None:
        """Raises SettingsError for values that contradict each other, or name nothing known."""
        tree = self.queue_tree()
        for name in self.queues:
            queue = tree.queues[name]
            if name not in tree.lineage and self._ancestor_is_itself(name):
                raise SettingsError(f"queues.{name}.parent leads back to {name}. Change it.")
            named = {*queue.deserved, *queue.capability, *queue.guarantee, *queue.per_user}
            _check_names(f"queues.{name}", named - {EACH_KIND}, resources | pools)
            _check_names(f"queues.{name}.pools", set(queue.pools), pools)
            for key in sorted(resources | tree.named_pools):
                _check_amounts(queue, [tree.queues[each] for each in tree.children[name]], key)
            if 0 < queue.max_time_limit < queue.default_time_limit:
                raise SettingsError(
                    f"queues.{name}.defaultTimeLimit is more than its maxTimeLimit of "
                    f"{write_duration(queue.max_time_limit)}. Lower it, or raise that."
                )

    def _ancestor_is_itself(self, name: str) -> bool:
        # A parent that is not in this file may be a Volcano Queue.
        ancestor = name
        for _ in self.queues:
            if (ancestor := self.queues.get(ancestor, QueueSpec()).parent) == name:
                return True
        return False


def _check_names(setting: str, named: set[str], known: frozenset[str]) -> None:
    for name in sorted(named - known):
        alike = sorted(each for each in known if ("/" in each) == ("/" in name)) or sorted(known)
        close = [each for each in alike if each.startswith(f"{name.lower()}-")] or alike
        raise SettingsError(
            f"{setting} names {quoted(name)}, which is not a known resource, hardware kind or "
            f"pool. Use one of: {', '.join(close)}."
        )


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
