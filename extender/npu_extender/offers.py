"""Remembers which nodes kube-scheduler kept from a pod, for the plans made between its calls."""

from dataclasses import dataclass, replace
from itertools import takewhile

from npu_core.plans import Request

OFFER_SECONDS = 60.0


@dataclass(frozen=True)
class _Offer:
    gang: str
    unoffered: frozenset[str]
    at: float


class OfferMemory:
    def __init__(self) -> None:
        self._offers: dict[str, _Offer] = {}  # by pod UID, oldest first

    def note(self, gang_id: str, pod: str, unoffered: frozenset[str], now: float) -> None:
        if unoffered:
            self._offers.pop(pod, None)
            self._offers[pod] = _Offer(gang_id, unoffered, now)

    def unoffered(self, pod: str) -> frozenset[str]:
        return self._offers[pod].unoffered if pod in self._offers else frozenset()

    def forget(self, pod: str) -> None:
        self._offers.pop(pod, None)

    def informed(self, request: Request) -> Request:
        """The request, with the nodes that were lately kept from each member."""
        known = self._offers
        if not any(member.key in known for member in request.members):
            return request
        members = (
            replace(member, refused=known[member.key].unoffered) if member.key in known else member
            for member in request.members
        )
        return replace(request, members=tuple(members))

    def reopen(self, nodes: set[str]) -> set[str]:
        """An offer says nothing of a node that has changed since. Returns the gangs affected."""
        gangs = set()
        # Pods of one gang are mostly kept from the same nodes, and can share the result.
        smaller: dict[frozenset[str], frozenset[str]] = {}
        for pod, offer in self._offers.items() if nodes else ():
            if not nodes.isdisjoint(offer.unoffered):
                if offer.unoffered not in smaller:
                    smaller[offer.unoffered] = offer.unoffered - nodes
                self._offers[pod] = replace(offer, unoffered=smaller[offer.unoffered])
                gangs.add(offer.gang)
        return gangs

    def expire(self, now: float) -> set[str]:
        """Returns the gangs affected."""
        old = list(takewhile(lambda pod: self._offers[pod].at < now - OFFER_SECONDS, self._offers))
        return {self._offers.pop(pod).gang for pod in old}
