"""The map: the cluster's nodes in nested groups, and what colours their chips."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from string import ascii_uppercase

from npu_cli.dashboard.cluster import Cluster
from npu_cli.views import node_view
from npu_cli.views.status_map import node_summary, trouble
from npu_cluster.kube.api import Json
from npu_core.ledger.levels import hardware_of
from npu_core.masks import ids_of
from npu_core.nodes import Node
from npu_core.recovery.state import Culprit, IncidentPod

COLOURINGS = ("health", "job", "queue")
MOST_CHIPS_DRAWN = 2048  # beyond this, a cell is a node
GROUP_NODES = 64  # of a group that has no racks to divide it
COLOURS = 9
Path = tuple[str, ...]


def paths(cluster: Cluster) -> dict[str, Path]:
    """Each node's groups, from the outermost, with the nodes in the order of the map."""
    nodes, policy = cluster.cache.nodes(), cluster.cache.policy.placement
    groups: dict[str, list[Node]] = defaultdict(list)
    listed = (nodes[each["name"]] for each in cluster.overview["nodes"])
    for node in sorted(listed, key=lambda node: (node.super_pod < 0, node.super_pod, node.rack)):
        outer = f"Super-pod {node.super_pod}" if node.super_pod >= 0 else hardware_of(node, policy)
        groups[outer].append(node)
    found: dict[str, Path] = {}
    for outer, members in groups.items():
        racks = any(node.rack >= 0 for node in members)
        for index, node in enumerate(members):
            first = index // GROUP_NODES * GROUP_NODES
            if racks:
                found[node.name] = outer, f"Rack {node.rack}" if node.rack >= 0 else "No rack"
            elif len(members) > GROUP_NODES:
                last = min(first + GROUP_NODES, len(members))
                found[node.name] = outer, f"Nodes {first + 1} to {last}"
            else:
                found[node.name] = (outer,)
    return found


def chip_map(cluster: Cluster, within: Sequence[str], colouring: str) -> Json:
    depth, views = len(within), {each["name"]: each for each in cluster.overview["nodes"]}
    groups: dict[Path, list[Json]] = defaultdict(list)
    for name, path in paths(cluster).items():
        if path[:depth] == tuple(within):
            groups[path[: depth + 1]].append(views[name])
    shown = [node for nodes in groups.values() for node in nodes]
    states = {path: _count(nodes) for path, nodes in groups.items()}
    chips = sum(states.values(), Counter())
    detailed = chips.total() <= MOST_CHIPS_DRAWN or list(groups) == [tuple(within)]
    painter = _Painter(cluster, shown, colouring, detailed)
    return {
        "chips": chips,
        "nodes": len(shown),
        "detailed": detailed,
        "groups": [
            {
                "path": path,
                "chips": states[path],
                "nodes": list(map(painter.chips if detailed else painter.cell, nodes)),
            }
            for path, nodes in groups.items()
        ],
        "legend": painter.legend,
        "troubled": [(node["name"], why) for node in shown if (why := trouble(node))],
        **_jobs_in_trouble(cluster, {node["name"] for node in shown} if within else None),
    }


def _jobs_in_trouble(cluster: Cluster, nodes: set[str] | None) -> Json:
    """With `nodes`, only those whose trouble touched one of them."""

    def is_here(pods: Iterable[IncidentPod | Culprit]) -> bool:
        return nodes is None or any(pod.node in nodes for pod in pods)

    states = cluster.cache.states.by_gang
    here = {i for i, each in states.items() if each.incident and is_here(each.incident.members)}
    crashed = (
        i for i, each in states.items() if each.records and is_here(each.records[0].culprits)
    )
    jobs = (cluster.job(cluster.gangs[i]) for i in sorted(crashed) if i in cluster.gangs)
    return {
        "incidents": [each for each in cluster.overview["incidents"] if each["job"] in here],
        "stopped": [job for job in jobs if job.state == "stopped"],
    }


def _count(nodes: list[Json]) -> Counter[str]:
    return Counter(state for node in nodes for state in node["chips"].values())


class _Painter:
    """The largest jobs or queues get a letter each, so that colour is never needed."""

    def __init__(self, cluster: Cluster, shown: list[Json], colouring: str, detailed: bool) -> None:
        self._cluster, self._by_queue = cluster, colouring == "queue"
        self._owners: dict[str, dict[str, str]] = defaultdict(dict)  # node -> chip -> job
        nodes = cluster.cache.nodes()
        for name in (each["name"] for each in shown if detailed or colouring != "health"):
            for tenant in nodes[name].tenants:
                self._owners[name] |= dict.fromkeys(map(str, ids_of(tenant.chips)), tenant.job)
        jobs = Counter(job for owners in self._owners.values() for job in owners.values())
        sizes: Counter[str] = Counter()
        for job, chips in jobs.items() if colouring != "health" else ():
            sizes[self._key(job)] += chips
        largest = sorted(sizes, key=lambda key: (-sizes[key], key))[: len(ascii_uppercase)]
        self._paints = {
            key: (f"owned c{index % COLOURS}", ascii_uppercase[index])
            for index, key in enumerate(largest)
        }
        self._rest = ("used", "") if colouring == "health" else (f"owned c{COLOURS}", "")
        self.legend = [(key, *self._paints[key], sizes[key]) for key in largest]
        if rest := sum(size for key, size in sizes.items() if key not in self._paints):
            self.legend.append(("", *self._rest, rest))

    def chips(self, node: Json) -> Json:
        cells = []
        for chip, state in node["chips"].items():
            job = self._owners[node["name"]].get(chip)
            title = f"Chip {chip}: {state}" + (f", {self._cluster.name(job)}" if job else "")
            paint, mark = self._paint(state, job)
            if impaired := node["impaired"].get(chip):
                paint, mark, title = f"{paint} impaired", f"{mark}!", f"{title}; {impaired}"
            cells.append((paint, mark, title))
        return {"name": node["name"], "trouble": trouble(node), "chips": cells}

    def cell(self, node: Json) -> tuple[str, str, str, str]:
        """A node that several share has the paint of whoever has most of it."""
        state, jobs = node_summary(node), Counter(self._owners[node["name"]].values())
        job = jobs.most_common(1)[0][0] if jobs else None
        paint, mark = self._paint("used" if job and state == "partly used" else state, job)
        if node["impaired"] or node["remarks"]:
            paint, mark = f"{paint} impaired", mark or "!"
        return node["name"], paint, mark, "; ".join(filter(None, (state, trouble(node))))

    def _key(self, job: str) -> str:
        return self._cluster.queue(job) if self._by_queue else self._cluster.name(job)

    def _paint(self, state: str, job: str | None) -> tuple[str, str]:
        if state == "used":
            return self._paints.get(self._key(job), self._rest) if job else self._rest
        return state.replace(" ", "-"), "\N{MULTIPLICATION SIGN}" if state == "faulty" else ""


def node_detail(cluster: Cluster, name: str) -> Json | None:
    """What `npusched node` shows, with its place on the map and each chip's state there."""
    if not (drawn := next((n for n in cluster.overview["nodes"] if n["name"] == name), None)):
        return None
    return node_view.view(cluster.cache, name, cluster.now) | {
        "path": paths(cluster)[name],
        "impaired": drawn["impaired"],
        "states": drawn["chips"],
        "counts": _count([drawn]),
    }
