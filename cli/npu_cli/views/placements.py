"""Shows where members are, or would go, with each weigher's share."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from npu_cli import common

if TYPE_CHECKING:
    from npu_core.nodes import Node
    from npu_core.placement.policy import PlacementPolicy
    from npu_core.plans import Placement

ROWS = 64


def rows_of(
    placements: Iterable["Placement"],
    nodes: Mapping[str, "Node"],
    policy: "PlacementPolicy | None" = None,
) -> list[dict[str, Any]]:
    """With `policy`, the rows also have each node's levels in the setting `topologies`."""
    from npu_core.masks import ids_of
    from npu_core.nodes import Node
    from npu_core.placement.topology.levels import domains_of

    def place(name: str) -> dict[str, Any]:
        node = nodes.get(name) or Node(name)
        domains = domains_of(node, policy.topologies if policy else {})
        return {"superPod": known(node.super_pod), "rack": known(node.rack), "domains": domains}

    def known(number: int) -> int | None:
        return number if number >= 0 else None

    return [
        {
            "rank": known(each.member.rank),
            "node": each.node,
            **place(each.node),
            "block": known(each.block),
            "chips": list(ids_of(each.chips)),
            "template": each.template,
            "hardware": each.kind,
            "shares": {name: round(share, 4) for name, share in each.shares.items()},
        }
        for each in sorted(placements, key=lambda each: (each.member.rank, each.node))
    ]


def show_rows(rows: list[dict[str, Any]]) -> None:
    from rich.table import Table

    from npu_core.text import printable

    titles = {
        "rank": "rank",
        "node": "node",
        "superPod": "super-pod",
        "rack": "rack",
        "block": "block",
    }
    levels = list(dict.fromkeys(name for row in rows for name in row["domains"]))
    columns = [key for key in titles if any(row[key] is not None for row in rows)]
    weighers = list(dict.fromkeys(name for row in rows for name in row["shares"]))
    table = Table(box=None, pad_edge=False)
    for title in (*map(titles.__getitem__, columns), *levels, "chips", *weighers, "score"):
        table.add_column(printable(title), overflow="fold")
    for row in rows[:ROWS]:
        shares = [row["shares"].get(name, 0) for name in weighers]
        table.add_row(
            *("-" if row[key] is None else str(row[key]) for key in columns),
            *(row["domains"].get(name, "-") for name in levels),
            f"{spans(row['chips'])} {row['template']}".strip() or "-",
            *(f"{share:.2f}" for share in (*shares, sum(shares))),
        )
    common.console().print(table)
    if len(rows) > ROWS:
        common.console().print(f"and {len(rows) - ROWS} more; -o json lists them all")


def spans(chips: list[int]) -> str:
    starts = [chip for chip in chips if chip - 1 not in chips]
    ends = [chip for chip in chips if chip + 1 not in chips]
    return ",".join(str(a) if a == b else f"{a}-{b}" for a, b in zip(starts, ends, strict=True))
