"""What a request's claims rule out, whichever nodes are free."""

from collections import Counter
from dataclasses import replace

from npu_core.placement.reasons import NotNow
from npu_core.plans import Refusal, Request


def unusable_claims(request: Request) -> Refusal | None:
    needs = [each for member in request.members if (each := member.shape.volumes)]
    for name, pods in Counter(name for each in needs for name in each.exclusive).items():
        if pods > 1:
            return replace(NotNow.SHARED_CLAIM.of(name), permanent=True)
    if problem := next((each.problem for each in needs if each.problem), None):
        return NotNow.CLAIM.of(problem)
    rules = (rule for each in needs for rule in each.rules if not (rule.terms or rule.shared))
    for free, claims in Counter(rule.free for rule in rules).items():
        if free and claims > len(free.places):
            return NotNow.FEW_VOLUMES.of(claims, free.storage_class, len(free.places))
    return None


def is_undecided(request: Request) -> bool:
    """Whether its first pod's node will choose a volume that the others must then use too."""
    rules = (rule for member in request.members for rule in member.shape.volume_rules)
    return len(request.members) > 1 and any(
        rule.shared and rule.free and not rule.terms for rule in rules
    )
