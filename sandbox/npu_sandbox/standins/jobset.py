"""The JobSet controller: child Jobs, their order, and the failure policy."""

from collections.abc import Iterator

from npu_sandbox.client import Json
from npu_sandbox.standins.children import child, key_of, stamped
from npu_sandbox.standins.objects import JOB, holds, label
from npu_sandbox.standins.store import Store

_PREFIX = "jobset.sigs.k8s.io"


async def job_set(store: Store, owner: Json) -> None:
    jobs = store.children(owner, JOB)
    if holds(owner, "Completed", "Failed"):
        await store.converge(owner, [job for job in jobs if holds(job, "Complete", "Failed")])
        return
    attempt = owner.get("status", {}).get("restarts", 0)
    current = [job for job in jobs if label(job, f"{_PREFIX}/restart-attempt") == str(attempt)]
    for job in jobs:
        if job not in current:
            await store.delete(job, "Foreground")
    if any(holds(job, "Failed") for job in current):
        await _fail_or_restart(store, owner, attempt)
        return
    wanted = list(_jobs(owner, attempt))
    if sum(holds(job, "Complete") for job in current) == len(wanted):
        await store.set_condition(owner, "Completed", terminalState="Completed")
        return
    due = {_role(job) for job in current} | set(_due(owner, current))
    await store.converge(owner, [job for job in wanted if _role(job) in due])


async def _fail_or_restart(store: Store, owner: Json, attempt: int) -> None:
    """Only the first rule is read, whichever Jobs and reasons it names."""
    policy = owner["spec"].get("failurePolicy") or {}
    action = (policy.get("rules") or [{"action": "RestartJobSet"}])[0]["action"]
    free = action == "RestartJobSetAndIgnoreMaxRestarts"
    counted = owner.get("status", {}).get("restartsCountTowardsMax", 0)
    if action == "FailJobSet" or (not free and counted >= policy.get("maxRestarts", 0)):
        await store.set_condition(owner, "Failed", terminalState="Failed")
    else:
        counted += not free
        await store.update_status(owner, restarts=attempt + 1, restartsCountTowardsMax=counted)


def _role(job: Json) -> str:
    return label(job, f"{_PREFIX}/replicatedjob-name")


def _due(owner: Json, jobs: list[Json]) -> Iterator[str]:
    """The replicated jobs whose turn has come."""
    roles = {each["name"]: each for each in owner["spec"]["replicatedJobs"]}

    def reached(name: str, status: str) -> bool:
        def done(job: Json) -> bool:
            ready = job["status"].get("ready", 0) >= job["spec"]["parallelism"]
            return holds(job, "Complete") or (status == "Ready" and ready)

        count: int = roles[name].get("replicas", 1)
        return sum(done(job) for job in jobs if _role(job) == name) == count

    in_order = owner["spec"].get("startupPolicy", {}).get("startupPolicyOrder") == "InOrder"
    for name, each in roles.items():
        if all(reached(need["name"], need["status"]) for need in each.get("dependsOn", [])):
            yield name
        if in_order and not reached(name, "Ready"):
            return


def _jobs(owner: Json, attempt: int) -> Iterator[Json]:
    meta, replicated = owner["metadata"], owner["spec"]["replicatedJobs"]
    jobs = [(each, index) for each in replicated for index in range(each.get("replicas", 1))]
    for position, (each, index) in enumerate(jobs):
        name = f"{meta['name']}-{each['name']}-{index}"
        marks = {
            "jobset-name": meta["name"],
            "jobset-uid": meta["uid"],
            "replicatedjob-name": each["name"],
            "replicatedjob-replicas": each.get("replicas", 1),
            "global-replicas": len(jobs),
            "job-index": index,
            "job-global-index": position,
            "job-key": key_of(meta["namespace"], name),
            "restart-attempt": attempt,
        }
        marks = {f"{_PREFIX}/{key}": value for key, value in marks.items()}
        job = stamped(each["template"], marks, marks)
        spec = job["spec"]
        spec["template"] = stamped(spec["template"], marks, marks)
        spec["template"]["spec"].setdefault("restartPolicy", "OnFailure")
        spec.setdefault("completionMode", "Indexed")
        spec.setdefault("completions", spec.get("parallelism", 1))
        spec["suspend"] = bool(owner["spec"].get("suspend"))
        yield child(JOB, name, owner, job)
