"""`super-pod-affinity: soft`: where whole blocks do not fit, fragments become short blocks."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping

from npu_core.nodes import Node
from npu_core.placement.topology import levels
from npu_core.placement.topology.rules import Rule, RuleSet


def with_fragments(
    hard: RuleSet, ranks: list[int], placed: Mapping[int, int], usable: Iterable[Node]
) -> Iterator[RuleSet]:
    """Looser forms of a set of rules. `placed` maps the ranks that run to their blocks."""
    at, block = next(pair for pair in enumerate(hard.rules) if pair[1].noun == "block")
    inner = hard.rules[at + 1 :]
    rack_pods = inner[0].pods if inner else 1

    def cut(rule: Rule) -> RuleSet:
        return hard._replace(rules=(*hard.rules[:at], rule, *inner), needs_network=True)

    if not placed and (blocks := _fragments(ranks, block.pods, rack_pods, usable)):
        yield cut(block._replace(uneven=blocks))
    # Pods that fit different nodes may need smaller fragments than the count suggests.
    # In a partial restart, only a lone pod may leave its block.
    if not placed or len(ranks) == 1:
        yield cut(block._replace(pods=rack_pods, uneven=None))


def _fragments(
    ranks: list[int], size: int, rack_pods: int, usable: Iterable[Node]
) -> dict[int, int] | None:
    """Rank -> block: as many whole blocks as fit, then the largest fragments."""
    room: Counter[int] = Counter()
    place = levels.RACK.locate if rack_pods > 1 else levels.SUPER_POD.locate
    for (super_pod, _), nodes in Counter((n.super_pod, place(n)) for n in usable).items():
        room[super_pod] += nodes - nodes % rack_pods
    whole = [size] * sum(nodes // size for nodes in room.values())
    sizes = whole + sorted((nodes % size for nodes in room.values()), reverse=True)
    numbers = [number for number, pods in enumerate(sizes) for _ in range(pods)]
    return dict(zip(ranks, numbers, strict=False)) if len(numbers) >= len(ranks) else None


def number_blocks(
    placed: Mapping[int, int],
    ranks: Iterable[int],
    size: int,
    together: Callable[[int, int], bool] = lambda one, other: True,
) -> dict[int, int]:
    """Rank -> block, for `placed` and for `ranks`, which join a neighbour's block if they can.

    Ascend Operator indexes the rank table by block, so a number that fell out of use is reused.
    """
    blocks, pods = dict(placed), Counter(placed.values())
    unused = sorted(set(range(max(pods, default=0))) - set(pods), reverse=True)
    missing = sorted(set(ranks) - set(placed))
    running = sorted(placed, reverse=True)
    for index, rank in enumerate(missing):
        while running and running[-1] < rank:
            running.pop()
        earlier = bool(unused and running) and unused[-1] < placed[running[-1]]
        neighbours = [rank - 1] if earlier else [rank - 1, *running[-1:]]
        joinable = [
            blocks[other]
            for other in neighbours
            if other in blocks and pods[blocks[other]] < size and together(rank, other)
        ]
        if joinable and len(missing) - index > len(unused):
            block = joinable[0]
        else:
            block = unused.pop() if unused else len(pods)
        blocks[rank] = block
        pods[block] += 1
    return blocks
