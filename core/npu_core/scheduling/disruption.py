"""Whether a healthy gang may be stopped. Preemption and every sort of move ask this."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum

from npu_core.nodes import Reservation
from npu_core.recovery.judging import is_whole
from npu_core.recovery.state import GangState
from npu_core.shapes import Requirement
from npu_core.workloads import Gang, Pod

_UNREADY = " (unready pods)"  # ends the name under which a budget counts those
_NO_LIMIT = 2**31


class CannotStop(StrEnum):
    """In the words that Events and commands show."""

    WOULD_FAIL = "its controller would fail it at one more restart: raise its limit, or stop it"
    LEAVING = "it is being stopped or moved already"
    BARE = "nothing would re-create its bare pods: delete them yourself"
    RESTARTING = "it is being restarted already"
    BUDGET = "a disruption budget allows no further eviction now"
    NO_ROOM = "there is no room for it elsewhere"

    @property
    def bars_eviction(self) -> bool:
        """The others bar only a move, after which the gang must run again."""
        return self in (CannotStop.WOULD_FAIL, CannotStop.LEAVING)

    @property
    def is_busy(self) -> bool:
        return self in (CannotStop.LEAVING, CannotStop.RESTARTING)


def why_not_stoppable(
    gang: Gang, state: GangState | None, reservation: Reservation | None, *, ordered: bool
) -> CannotStop | None:
    """`ordered` says that an eviction order already names the pods in question."""
    if gang.eviction_would_fail_job:
        return CannotStop.WOULD_FAIL
    if ordered or (reservation and reservation.purpose == "move"):
        return CannotStop.LEAVING
    if not gang.owner:
        return CannotStop.BARE
    recovering = state and (state.incident or state.halting)
    return CannotStop.RESTARTING if recovering or (reservation and not is_whole(gang)) else None


@dataclass(frozen=True, slots=True)
class Budget:
    """A PodDisruptionBudget."""

    name: str  # with its namespace
    selector: tuple[Requirement, ...]
    allowed: int = 0  # healthy pods that may go
    frees_unready: bool = False  # its policy is `AlwaysAllow`, or enough of its pods are healthy

    def covers(self, namespace: str, labels: Mapping[str, str]) -> bool:
        inside = self.name.partition("/")[0] == namespace
        return inside and all(requirement.matches(labels) for requirement in self.selector)


class Budgets:
    """Disruption budgets, as the Eviction API applies them."""

    def __init__(self, budgets: Iterable[Budget] = ()) -> None:
        self.all = tuple(budgets)
        self.allowed: Counter[str] = Counter()
        for budget in self.all:
            self.allowed[budget.name] = budget.allowed
            unready = _NO_LIMIT if budget.frees_unready else budget.allowed
            self.allowed[budget.name + _UNREADY] = unready

    def cost(self, pods: Iterable[Pod]) -> Counter[str]:
        """What evicting the pods takes out of `allowed`. One that has not started costs nothing."""
        cost: Counter[str] = Counter()
        for pod in pods if self.all else ():
            if pod.live and pod.phase != "Pending":
                names = [each.name for each in self.all if each.covers(pod.namespace, pod.labels)]
                if len(names) > 1:  # the Eviction API refuses such a pod
                    cost.update(dict.fromkeys(names, _NO_LIMIT))
                cost.update(name if pod.ready else name + _UNREADY for name in names)
        return cost

    def cost_of_absent(self, gang: Gang) -> Counter[str]:
        """A restart does not lift the protection that the gang's pods had."""
        return Counter(
            budget.name
            for budget in self.all
            if any(budget.covers(gang.namespace, role.labels) for role in gang.roles)
        )


def exceeded_budgets(cost: Mapping[str, int], allowed: Mapping[str, int]) -> tuple[str, ...]:
    over = (name for name, pods in cost.items() if pods > allowed.get(name, 0))
    return tuple(sorted({name.removesuffix(_UNREADY) for name in over}))
