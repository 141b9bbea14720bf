"""Metrics shaped as npu-exporter's, which name the chip but not the node."""

from npu_sandbox.agent.node import Node

IDLE = {"hbm": 0.0, "utilization": 0.0, "temperature": 40.0}


def metrics(node: Node) -> str:
    memory, total = ("hbm_", 65536) if node.hardware.trains else ("", 21527)
    users = {chip: pod for pod in node.pods.values() for chip in pod.holds}
    lines = []
    for chip in node.chips:
        reading = IDLE | node.readings.get(chip, {})
        labels = {"id": str(chip), "model_name": f"{node.hardware.chip_name}-Ascend-V1"}
        if pod := users.get(chip):
            owner = (pod.namespace, pod.name, pod.containers[0][0])
            if pod.holds[chip] < node.hardware.units:
                owner = ("not_displayed_for_multi_pod",) * 3
            labels |= zip(("namespace", "pod_name", "container_name"), owner, strict=True)
        values = {
            "utilization": reading["utilization"],
            "temperature": reading["temperature"],
            f"{memory}used_memory": -1 if reading["hbm"] < 0 else total * reading["hbm"] / 100,
            f"{memory}total_memory": total,
        }
        selector = ",".join(f'{key}="{value}"' for key, value in labels.items())
        lines += [f"npu_chip_info_{name}{{{selector}}} {n}\n" for name, n in values.items()]
    return "".join(sorted(lines))
