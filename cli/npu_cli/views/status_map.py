"""Draws the overview. Every state has a character of its own, so colour is only an extra."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from rich.columns import Columns
from rich.console import Group, RenderableType
from rich.text import Text

from npu_cli.views.booked import describe_booking
from npu_cli.views.names import job_names, listed
from npu_cli.views.utilisation import describe_rows
from npu_cluster.kube.api import Json
from npu_core.text import printable, utc

MARKS = {
    "free": (".", "green"),
    "used": ("#", "blue"),
    "held": ("h", "yellow"),
    "faulty": ("X", "bold red"),
    "withheld": ("-", "magenta"),
    "partly used": ("+", "cyan"),
}
CHIPS_UP_TO_NODES = 96
NODES_IN_A_ROW = 48
LISTED = 10


def draw(view: Json, *, every_chip: bool) -> RenderableType:
    nodes = view["nodes"]
    if not nodes:
        return Group(Text("No node advertises NPUs."), *_lists(view))
    totals = ", ".join(f"{count} {state}" for state, count in view["chips"].items() if count)
    detailed = every_chip or len(nodes) <= CHIPS_UP_TO_NODES
    legend = Text(f"One character is a {'chip' if detailed else 'node'}: ")
    for state, (mark, style) in MARKS.items():
        if not (detailed and state == "partly used"):
            legend.append(mark, style).append(f" {state}  ")
    groups = defaultdict(list)
    for node in sorted(nodes, key=_place):
        pod, rack = node["superPod"], node["rack"]
        title = "no super-pod" if pod is None else f"super-pod {pod}"
        groups[title if rack is None or not detailed else f"{title}, rack {rack}"].append(node)
    picture = _by_chip(groups) if detailed else _by_node(groups)
    heading = Text(f"{len(nodes)} NPU nodes; chips: {totals}", "bold")
    return Group(heading, legend, Text(), *picture, *_lists(view))


def _place(node: Json) -> tuple[bool, int, int]:
    return node["superPod"] is None, node["superPod"] or 0, node["rack"] or 0


def _by_chip(groups: dict[str, list[Json]]) -> Iterator[RenderableType]:
    width = max(len(node["name"]) for nodes in groups.values() for node in nodes)
    for title, nodes in groups.items():
        yield Text(title, "bold")
        cells = [
            Text.assemble(
                f"  {node['name']:<{width}} ", *map(MARKS.__getitem__, node["chips"].values())
            )
            for node in nodes
        ]
        yield Columns(cells)


def _by_node(groups: dict[str, list[Json]]) -> Iterator[RenderableType]:
    width = max(map(len, groups))
    for title, nodes in groups.items():
        for start in range(0, len(nodes), NODES_IN_A_ROW):
            states = [node_summary(node) for node in nodes[start : start + NODES_IN_A_ROW]]
            free = f"{' ' * (NODES_IN_A_ROW - len(states))} {states.count('free'):>2} free"
            label = f"{'' if start else title:<{width}} "
            yield Text.assemble(label, *map(MARKS.__getitem__, states), free)


def node_summary(node: Json) -> str:
    states = set(node["chips"].values())
    worst = next((state for state in ("faulty", "withheld", "held") if state in states), None)
    return worst or (states.pop() if len(states) == 1 else "partly used")


def trouble(node: Json) -> str | None:
    chips = Counter(state for state in node["chips"].values() if state == "faulty")
    chips.update(node["impaired"].values())
    by_drain = node["withheld"] == "cordoned" and "drained" in node["remarks"]
    counts = (f"{count} {what}" for what, count in chips.items())
    parts = ("" if by_drain else node["withheld"], *node["remarks"], *counts)
    return ", ".join(filter(None, parts)) or None


def _lists(view: Json) -> Iterator[Text]:
    entries = (*view["holds"], *view["incidents"], *view["waiting"])
    names = job_names((entry["job"], entry.get("name", "")) for entry in entries)

    def name(entry: Json) -> str:
        return names[entry["job"]]

    if view["paused"]:
        yield Text(f"\n{printable(view['paused'])}", "bold yellow")
    sections = {
        "Nodes in trouble": [f"{n['name']}: {trouble(n)}" for n in view["nodes"] if trouble(n)],
        "Waiting jobs": [f"{name(job)}: {job['reason']}" for job in view["waiting"]],
        "Holds": [
            f"{name(h)}: {h['reason']}, on {len(h['nodes'])} node(s), until {utc(h['until'])}"
            for h in view["holds"]
        ],
        "Bookings": [
            f"{each['name']}: {listed(each['nodes']) or 'no node'}, booked {describe_booking(each)}"
            for each in view["bookings"]
        ],
        "Open incidents": [
            f"{name(each)}: {each['cause']} since {utc(each['detected'])}"
            for each in view["incidents"]
        ],
    }
    for key, rows in (view["utilisation"] or {}).items():
        sections[f"Utilisation by {key.removesuffix('s')}"] = list(describe_rows(rows))
    for title, lines in sections.items():
        if lines:
            yield Text(f"\n{title} ({len(lines)})", "bold")
            yield from (Text(f"  {printable(line)}") for line in lines[:LISTED])
        if len(lines) > LISTED:
            yield Text(f"  and {len(lines) - LISTED} more; -o json lists them all")
