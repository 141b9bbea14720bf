"""Which of the domains that can hold a run of ranks it should take. The lowest key wins."""

from collections.abc import Callable
from typing import NamedTuple

from npu_core.placement.topology.domains import ANY, Domain


class Preference(NamedTuple):
    key: Callable[[Domain, int], tuple[int, ...]]  # of a domain and a grade of room
    sticky: bool = True  # runs fill one domain before another is chosen


def _compact(domain: Domain, grade: int) -> tuple[int, ...]:
    """The tightest domain that holds all the runs that are left, or else the roomiest."""
    left, room = domain.parent.owed if domain.parent else 0, domain.room[grade]
    return (0, domain.free) if room >= left else (1, -room, domain.free)


def _hosts(domain: Domain) -> bool:
    return bool(domain.related or domain.taken)


def _near_service(domain: Domain, grade: int) -> tuple[int, ...]:
    """The most free nodes leave room for the service's later instances."""
    return not _hosts(domain), -domain.free


def near_service_racks(rack_nodes: int) -> Preference:
    """Among super-pods, when each block then takes one rack."""

    def key(domain: Domain, grade: int) -> tuple[int, ...]:
        racks = [rack for rack in domain.children.values() if rack.room[ANY]]
        if hosting := [rack.free for rack in racks if _hosts(rack)]:
            return 0, -max(hosting)
        idle = sum(rack.free >= rack_nodes for rack in racks)
        roomiest = max((rack.free for rack in racks), default=0)
        return 1 if _hosts(domain) else 2, -idle, -roomiest, -domain.free

    return Preference(key, sticky=False)


def mindie(has_related: bool, idlest: bool) -> Preference:
    def key(domain: Domain, grade: int) -> tuple[int, ...]:
        company = domain.related + domain.taken if has_related else 0
        return -company, -domain.free if idlest else domain.free

    return Preference(key, sticky=False)


COMPACT = Preference(_compact)
FEWEST_FREE = Preference(lambda domain, grade: (domain.free,))
NEAR_SERVICE = Preference(_near_service, sticky=False)
