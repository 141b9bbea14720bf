"""The pods that are measured. Both schedulers get the same, but for `schedulerName`."""

from npu_sandbox import manifests
from npu_sandbox.client import Json

OURS, PLAIN = "npu-scheduler", "default-scheduler"
NODE_CHIPS = 16
BLOCK_NODES = 8
SUPER_POD_NODES = 32


def gang(
    size: int,
    scheduler: str = OURS,
    kind: str = "Job",
    name: str = "gang",
    block: int = BLOCK_NODES,
) -> Json:
    """Whole-node pods in blocks, as an Indexed Job or a StatefulSet."""
    meta = {
        "name": name,
        "labels": {"fault-scheduling": "force", "fault-retry-times": "3"},
        "annotations": {"sp-block": str(block * NODE_CHIPS)},
    }
    pod = manifests.template(NODE_CHIPS, scheduler=scheduler)
    if kind == "Job":
        return manifests.indexed_job(meta, size, pod)
    return manifests.replicated(kind, meta, size, pod)


def bare_pods(count: int, scheduler: str = OURS, chips: int = 1) -> list[Json]:
    pod = manifests.template(chips, scheduler=scheduler)
    return [manifests.bare_pod({"name": f"pod-{chips}-{index}"}, pod) for index in range(count)]


def deployment(count: int, scheduler: str = OURS) -> Json:
    pod = manifests.template(1, scheduler=scheduler)
    return manifests.replicated("Deployment", {"name": "serve"}, count, pod)


def unfit(count: int) -> list[Json]:
    """A third is refused by kube-scheduler. The rest passes its filters, and is refused by us."""
    too_wide = SUPER_POD_NODES + BLOCK_NODES
    gangs = [
        gang(too_wide, name=f"wide-{index}", block=too_wide)
        for index in range(count // 3 // too_wide)
    ]
    rest = count - len(gangs) * too_wide
    too_large = bare_pods(rest // 2, chips=NODE_CHIPS + 1)
    return [*gangs, *too_large, *bare_pods(rest - len(too_large), chips=3)]
