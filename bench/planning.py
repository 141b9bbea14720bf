"""How planning time grows: ten times the nodes and pods should cost at most twelve times."""

import gc
import json
import time
from dataclasses import replace
from typing import Any

from npu_core.nodes import Node, Switch
from npu_core.options import Options
from npu_core.placement.planner import plan
from npu_core.placement.policy import PlacementPolicy, Topology
from npu_core.plans import Member, Plan, Request
from npu_core.shapes import PodTerm, Requirement, Shape

NPU = "huawei.com/Ascend910"
SMALL, LARGE = (500, 52), (5000, 520)  # nodes, pods
TARGET = 12.0
RUNS = 7
# Planning over three levels is also compared with planning the same gang over one.
LEVELS_TARGET = 3.0
LEVELS_SIZES = (500, 96), (5000, 1024)  # 96 is the multiple of 32 nearest a tenth
LEVELS = ("rack", "pod", "spine")
POLICY = PlacementPolicy(topologies={"default": Topology(LEVELS)})
CASES = {
    "plain": Options(),
    "super-pod": Options(sp_block=64),
    "switch": Options(tor_affinity="large-model-schema"),
    "refused": Options(sp_block=64),
}


def cluster(size: int, busy: bool) -> dict[str, Node]:
    nodes = (
        Node(
            f"node-{index:05}",
            NPU,
            chips=0xFFFF,
            free=0 if busy and index % 12 else 0xFFFF,
            labels={
                "kubernetes.io/hostname": f"node-{index:05}",
                "kubernetes.io/os": "linux",
                "kubernetes.io/arch": "arm64",
                "accelerator": "huawei-Ascend910",
                "host-arch": "huawei-arm",
                "workerselector": "dls-worker-node",
                "rack": str(index // 8),
                "pod": str(index // 48),
                "spine": str(index // 240),
            },
            room={"cpu": 192_000, "memory": 1 << 40, "pods": 110, NPU: 16},
            super_pod=index // 48,
            switch=Switch(f"10.0.{index // 16}.1", index % 16, 16),
        )
        for index in range(size)
    )
    return {node.name: node for node in nodes}


def gang(pods: int, options: Options) -> Request:
    shape = Shape(
        NPU,
        16,
        requests=(("cpu", 8000), ("memory", 1 << 33), ("pods", 1), (NPU, 16)),
        selector=(("host-arch", "huawei-arm"),),
        anti_affinity=(PodTerm((Requirement("job", "In", ("train",)),), ("bench",)),),
    )
    members = tuple(
        Member(f"pod-{rank}", rank, replace(shape), {"job": "train", "index": str(rank)})
        for rank in range(pods)
    )
    return Request("bench/train", members, npu_pods=pods, options=options)


def milliseconds(inputs: list[tuple[Request, dict[str, Node]]], fits: bool = True) -> list[float]:
    """The best of several alternating runs, in CPU time, so that a busy machine matters less."""
    best = [float("inf")] * len(inputs)
    for _ in range(RUNS):
        for index, (request, nodes) in enumerate(inputs):
            gc.collect()
            start = time.process_time()
            result = plan(request, nodes, POLICY)
            best[index] = min(best[index], (time.process_time() - start) * 1000)
            assert isinstance(result, Plan) == fits, result
    return best


def compared(small: float, large: float) -> dict[str, float]:
    return {
        "small_ms": round(small, 1),
        "large_ms": round(large, 1),
        "ratio": round(large / small, 1),
    }


def three_levels() -> tuple[dict[str, float], dict[str, float]]:
    """Against a tenth of the size, and against the same gang in blocks of one level."""
    inputs = []
    for nodes, pods in LEVELS_SIZES:
        options = Options(schedule_policy="multilevel", levels=(2, 8, 32))
        inputs.append((gang(pods, options), cluster(nodes, busy=False)))
    nodes, pods = LEVELS_SIZES[-1]
    inputs.append((gang(pods, CASES["super-pod"]), cluster(nodes, busy=False)))
    small, large, flat = milliseconds(inputs)
    return compared(small, large), compared(flat, large)


def measure() -> dict[str, Any]:
    cases = {}
    for case, options in CASES.items():
        refused = case == "refused"
        inputs = [(gang(pods, options), cluster(nodes, refused)) for nodes, pods in (SMALL, LARGE)]
        cases[case] = compared(*milliseconds(inputs, fits=not refused))
    cases["three levels"], levels = three_levels()
    ratio = max(case["ratio"] for case in cases.values())
    met = ratio <= TARGET and levels["ratio"] <= LEVELS_TARGET
    return {"cases": cases, "levels": levels, "ratio": ratio, "target": TARGET, "met": met}


if __name__ == "__main__":
    print(json.dumps(measure(), indent=2))
