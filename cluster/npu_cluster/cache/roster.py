"""Which of a workload's gangs each of its pods is in."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from npu_cluster.decode import annotations as keys
from npu_cluster.decode.objects import whole_number
from npu_cluster.decode.shapes import uses_npus
from npu_cluster.workloads.base import Part, Place
from npu_cluster.workloads.blueprint import Blueprint
from npu_core.workloads import Pod, Ref


class Numbers:
    """Numbers alike pods that their controller does not, such as a ReplicaSet's.

    A new pod takes the number that came free last, so that a replacement continues the gang of the
    pod that it replaces. Otherwise it takes the lowest. Stored state overrides both, since it shows
    which replicas are restarting even to a process that never saw their pods go.
    """

    def __init__(self) -> None:
        self.holders: dict[int, set[str]] = {}  # the UIDs of live pods
        self._vacated: dict[int, None] = {}
        self._unused = 0  # all below have been held at some time

    def vacant(self, awaited: Iterable[int]) -> int:
        for number in awaited:
            if number not in self.holders:
                return number
        if self._vacated:
            return next(reversed(self._vacated))
        while self._unused in self.holders:
            self._unused += 1
        return self._unused

    def take(self, number: int, uid: str) -> None:
        self._vacated.pop(number, None)
        self.holders.setdefault(number, set()).add(uid)

    def release(self, number: int, uid: str) -> None:
        if uid in (holders := self.holders.get(number, set())):
            holders.remove(uid)
            if not holders:
                del self.holders[number]
                self._vacated[number] = None


class Roster:
    """Every change of a pod costs the same, however many pods the workload has."""

    __slots__ = ("_numbers", "anchor", "blueprint", "gangs", "guessed", "places", "tops")

    def __init__(self, blueprint: Blueprint) -> None:
        self.blueprint = blueprint
        self.anchor = ""  # the UID of the owner by which it outlives its pods
        self.tops: Counter[Ref] = Counter()  # its pods' top owners
        self.places: dict[str, Place] = {}  # by pod UID
        self.gangs: set[str] = set()  # ids that someone may have seen, with pods or without
        self._numbers: dict[str, Numbers] = defaultdict(Numbers)
        self.guessed: set[str] = set()  # pods whose number is not written on them yet

    def gang_id(self, part: Part | None) -> str:
        """Replica 0 has the workload's id, so that scaling from or to one replica renames none."""
        return self.blueprint.id if part in (None, ("", 0)) else f"{self.blueprint.id}:{part}"

    def wanted(self) -> Iterator[str]:
        """The id of every gang that the workload wants, with pods or without."""
        outline = self.blueprint.outline
        counts = {name: series.count for name, series in outline.series.items()}
        if self._is_split():
            counts |= {role.name: role.replicas for role in outline.roles}
        elif outline.roles or not counts:
            yield self.blueprint.id
        for name, count in counts.items():
            yield from (self.gang_id(Part(name, number)) for number in range(count))

    def first_part(self) -> Part | None:
        """The one that has the workload's own id."""
        return Part("", 0) if "" in self.blueprint.outline.series or self._is_split() else None

    def part_named(self, gang_id: str) -> Part | None:
        """The replica that has this id, if the workload can have one."""
        series, _, digits = gang_id.rpartition(":")[2].rpartition("-")
        part, outline = Part(series, whole_number(digits)), self.blueprint.outline
        if part.number < 0 or self.gang_id(part) != gang_id:
            return None
        split = self._is_split() and any(role.name == series for role in outline.roles)
        return part if split or series in outline.series else None

    def start_over(self, blueprint: Blueprint) -> None:
        """Call with no pod seated. Numbers that a scale-down left free count as never used."""
        self.blueprint = blueprint
        self._numbers.clear()

    def is_full(self) -> bool:
        """Whether its independent replicas have as many live pods as it wants."""
        live = sum(len(numbers.holders) for numbers in self._numbers.values())
        return live >= sum(role.replicas for role in self.blueprint.outline.roles)

    def seat(self, pod: Pod, earlier: Place | None, awaited: Iterable[str]) -> list[str]:
        """Find the pod's place. `awaited` has the ids of the workload's gangs that are restarting.

        Returns the pods that were only guessed to have that place, and must move.
        """
        blueprint, displaced = self.blueprint, []
        # What is left of a deleted workload stays in the gangs that it was in.
        place = (earlier or Place()) if blueprint.gone else blueprint.place(pod)
        if not blueprint.gone and place.part is None and self._stands_alone(pod):
            numbers, number = self._numbers[self._series(pod, place)], place.position
            if number < 0:
                number = whole_number(pod.annotations.get(keys.RANK))
            if number < 0:
                number = earlier.position if earlier and earlier.part else -1
                if number < 0 or (pod.live and number in numbers.holders):
                    parts = (self.part_named(each) or self.first_part() for each in sorted(awaited))
                    number = numbers.vacant(p.number for p in parts if p and p.series == place.role)
                self.guessed.add(pod.uid)
            elif pod.live:
                displaced = [uid for uid in numbers.holders.get(number, ()) if uid in self.guessed]
            if pod.live:
                numbers.take(number, pod.uid)
            place = Place(place.role, number, Part(place.role, number))
        self.places[pod.uid] = place
        return displaced

    def unseat(self, pod: Pod) -> Place:
        place = self.places.pop(pod.uid)
        self.guessed.discard(pod.uid)
        if place.part and (numbers := self._numbers.get(self._series(pod, place))):
            numbers.release(place.position, pod.uid)
        return place

    def _is_split(self) -> bool:
        return self.blueprint.is_independent(self.blueprint.terms((), None).options)

    def _stands_alone(self, pod: Pod) -> bool:
        blueprint = self.blueprint
        grouped = pod.group or pod.native_group or keys.GANG in pod.labels
        if not uses_npus(pod.shape) or not (pod.owner or grouped):
            return False
        return blueprint.is_independent(blueprint.terms([pod], None).options)

    def _series(self, pod: Pod, place: Place) -> str:
        """Each ReplicaSet of a Deployment counts from 0, so a rollout ends with ranks 0 to n-1."""
        by_revision = pod.owner and pod.owner.kind == "ReplicaSet" and self.blueprint.owner
        return pod.owner.uid if pod.owner and by_revision else place.role
