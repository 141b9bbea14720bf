"""Jobs and nodes by the names that people type and read."""

import re
from collections import Counter
from collections.abc import Iterable
from difflib import get_close_matches
from typing import TYPE_CHECKING

from npu_cli.common import fail
from npu_core.options import quoted

if TYPE_CHECKING:
    from npu_cluster.cache.cluster import ClusterCache

NAMED_NODES = 6
_UID = re.compile(r"-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}(?=$|:)")


def job_names(known: Iterable[tuple[str, str]]) -> dict[str, str]:
    """How to show each job, from (id, name) pairs: as `namespace/name`.

    Jobs that would look the same keep their ids. `find_job` accepts either form. A name that is
    not known may be left empty.
    """
    names = {i: f"{i.partition('/')[0]}/{name}" if name else _UID.sub("", i) for i, name in known}
    uses = Counter(names.values())
    return {i: name if uses[name] == 1 else i for i, name in names.items()}


def matching_jobs(given: str, namespace: str | None, known: Iterable[tuple[str, str]]) -> list[str]:
    """The ids of all that `name`, `namespace/name` or an id may mean, among (id, name) pairs.

    A workload's name also means its replicas, which are called `name:3`.
    """
    _, name, jobs = _in_namespace(given, namespace, known)
    return sorted(
        i for i, n in jobs.items() if name in (n, n.partition(":")[0], i.partition("/")[2])
    )


def find_jobs(given: str, namespace: str | None, known: Iterable[tuple[str, str]]) -> list[str]:
    """Like `matching_jobs`, but there must be one at least."""
    space, name, jobs = _in_namespace(given, namespace, known)
    if not (matches := matching_jobs(given, namespace, jobs.items())):
        close = get_close_matches(name, set(jobs.values()), n=1)
        hint = f"Did you mean {close[0]}?" if close else "Check its name and namespace."
        fail(f"there is no NPU job {name!r}{f' in namespace {space}' if space else ''}. {hint}")
    return matches


def _in_namespace(
    given: str, namespace: str | None, known: Iterable[tuple[str, str]]
) -> tuple[str, str, dict[str, str]]:
    space, _, name = given.strip().rpartition("/")
    space = space or namespace or ""
    return space, name, {i: n for i, n in known if space in ("", i.partition("/")[0])}


def find_job(given: str, namespace: str | None, known: Iterable[tuple[str, str]]) -> str:
    """Like `find_jobs`, but there must be only one."""
    names = dict(known)
    matches = find_jobs(given, namespace, names.items())
    if len(matches) > 1:
        choices = list(job_names((i, names[i]) for i in matches).values())
        fail(f"{given!r} could be any of {', '.join(choices[:8])}. Give one of these.")
    return matches[0]


def known_node(cache: "ClusterCache", given: str) -> str:
    name, machines = given.strip().removeprefix("node/"), cache.inventory.machines
    if name not in machines:
        close = get_close_matches(name, machines, n=1)
        hint = f"Did you mean {close[0]}?" if close else "`kubectl get nodes` lists them."
        fail(f"there is no node {quoted(given)}. {hint}")
    return name


def chosen_nodes(cache: "ClusterCache", names: Iterable[str], super_pod: int | None) -> list[str]:
    nodes = {known_node(cache, name) for name in names}
    if super_pod is not None:
        ids = {name: node.super_pod for name, node in cache.nodes().items() if node.super_pod >= 0}
        if super_pod not in ids.values():
            there = listed(str(each) for each in sorted(set(ids.values())))
            fail(f"no node is in super-pod {super_pod}. There are: {there or 'none'}.")
        nodes.update(name for name, each in ids.items() if each == super_pod)
    if not nodes:
        fail("name at least one node, or give --super-pod.")
    return sorted(nodes)


def listed(names: Iterable[str]) -> str:
    every = list(names)
    more = f" and {len(every) - NAMED_NODES} more" if len(every) > NAMED_NODES else ""
    return ", ".join(every[:NAMED_NODES]) + more
