"""Finds jobs that fit a healthy cluster and yet do not run. It shares no code with the planner."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import orjson

from bench.chaos.jobs import QUEUES, SUPER_POD_NODES, Job
from npu_sandbox.checker import facts, schedule
from npu_sandbox.client import Client, Json
from npu_sandbox.hardware import HARDWARE
from npu_sandbox.layout import is_running

RING = 4  # chips; on a 910, a pod smaller than the node stays within one


@dataclass(frozen=True)
class Census:
    running: list[str]
    over: list[str]  # finished, or bare pods that nothing will re-create
    queued: list[str]  # whole, and there is no room for them
    stranded: list[str]


def census(api: Client, jobs: Mapping[str, Job], pools: Mapping[str, list[str]]) -> Census:
    everywhere = api.items("/api/v1/pods")
    free = {n: set(range(HARDWARE[pool].chips)) for pool, nodes in pools.items() for n in nodes}
    used: Counter[str] = Counter()
    for pod in everywhere:
        if (node := pod["spec"].get("nodeName")) in free and _is_live(pod):
            free[node] -= facts.chips(pod).keys()
            if job := jobs.get(pod["metadata"]["namespace"]):
                used[job.queue] += job.chips
    found = Census([], [], [], [])
    lacking = {}
    statuses = {j["metadata"]["name"]: j["status"] for j in api.items("/apis/batch/v1/jobs")}
    for name, job in jobs.items():
        pods = [pod for pod in everywhere if pod["metadata"]["namespace"] == name]
        staying = [p for p in pods if _is_live(p) and "deletionTimestamp" not in p["metadata"]]
        wanted = job.size - statuses.get(name, {}).get("succeeded", 0)
        if not wanted or (job.kind == "Pod" and len(staying) < wanted):
            found.over.append(name)
        elif sum(map(is_running, pods)) >= wanted:
            found.running.append(name)
        elif unbound := sum("nodeName" not in pod["spec"] for pod in staying):
            lacking[name] = unbound
        else:
            found.stranded.append(name)  # left suspended, say
    holds = {name: nodes for name, nodes in _holds(api).items() if name in lacking}
    # Room under a ceiling is kept for a job that is coming back.
    wanted_by_queue = used.copy()
    for name, count in lacking.items():
        wanted_by_queue[jobs[name].queue] += count * jobs[name].chips * (name in holds)
    for name, count in lacking.items():
        job = jobs[name]
        held = {node for holder, nodes in holds.items() if holder != name for node in nodes}
        room = [set() if node in held else free[node] for node in pools[job.pool]]
        more = 0 if name in holds else (count if job.gang else 1) * job.chips
        admitted = wanted_by_queue[job.queue] + more <= _ceiling(job.queue)
        (found.stranded if admitted and fits(job, count, room) else found.queued).append(name)
    return found


def fits(job: Job, count: int, free: list[set[int]]) -> bool:
    """Whether there is room for `count` more pods; `free` has each node's chips, in order."""
    if job.chips < HARDWARE[job.pool].chips:
        width = RING if job.pool == "910" else HARDWARE[job.pool].chips
        groups = (Counter(chip // width for chip in chips) for chips in free)
        return any(n >= job.chips for group in groups for n in group.values())
    idle = Counter(i // SUPER_POD_NODES for i, chips in enumerate(free) if len(chips) == job.chips)
    block = job.block or 1
    # Part of a block must join the rest, but a whole free block is room for it after a restart.
    return sum(n // block for n in idle.values()) >= -(-count // block)


def _ceiling(queue: str) -> float:
    return QUEUES.get(queue, {}).get("capability", math.inf)


def _is_live(pod: Json) -> bool:
    return pod["status"]["phase"] not in ("Succeeded", "Failed")


def _holds(api: Client) -> dict[str, set[str]]:
    """A waiting job may keep nodes from later ones. Whether it should be running is judged too."""
    path, label = "/api/v1/namespaces/npusched/configmaps", "npusched.io/job-state=true"
    states = (orjson.loads(m["data"]["state.json"]) for m in api.items(path, labelSelector=label))
    kept = [(state["job_id"], state["hold"]["chips"]) for state in states if state.get("hold")]
    stored = schedule.read(api.find(f"{path}/{schedule.NAME}") or {})
    for key in ("reservations", "kept"):
        kept += ((each["gang"], each["chips"]) for each in stored.get(key, ()))
    holds: dict[str, set[str]] = defaultdict(set)
    for gang, chips in kept:
        holds[gang.partition("/")[0]].update(chips)
    return holds
