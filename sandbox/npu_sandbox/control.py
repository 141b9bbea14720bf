"""The client of the node agent's control API."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from npu_sandbox.client import Client, Json


class AgentControl:
    """Each call returns once its effect is stored in the API server."""

    def __init__(self, url: str) -> None:
        self.url = url
        self._client = Client(url, timeout=900)

    def ready(self) -> bool:
        return bool(self._client.get("/readyz"))

    def add(
        self,
        count: int,
        hardware: str = "a3",
        prefix: str = "node-",
        first: int = 0,
        super_pod_size: int | None = None,
        rack_size: int = 8,
        racks: Sequence[int] = (),
        **options: Any,
    ) -> list[str]:
        """Add nodes and return their names; `options` are the fields of `NodeSpec`.

        With `super_pod_size`, the nodes fill super-pods of that size from `super_pod` upwards.
        Atlas 950 nodes fill racks of `rack_size` in each super-pod, unless `racks` gives each
        node's rack.
        """
        width = max(2, len(str(first + count - 1)))
        specs: list[Json] = []
        mounted: Counter[tuple[int, int]] = Counter()
        for index in range(count):
            pod, position = divmod(index, super_pod_size or count)
            name = f"{prefix}{first + index:0{width}}"
            rack = racks[index] if racks else position // rack_size
            spec = {"name": name, "hardware": hardware, "server_index": position}
            spec |= {"rack": rack, "rack_slot": mounted[pod, rack], **options}
            mounted[pod, rack] += 1
            if super_pod_size:
                spec["super_pod"] = options.get("super_pod", 0) + pod
            specs.append(spec)
        self._call("add", nodes=specs)
        return [str(spec["name"]) for spec in specs]

    def remove(self, *nodes: str) -> None:
        self._call("remove", nodes=nodes)

    def reset(self) -> None:
        """Remove every node and turn ClusterD off."""
        self._call("reset")

    def fault(self, node: str, kind: str = "chip", *chips: int) -> None:
        """`kind` is a key of `npu_sandbox.faults.FAULTS`. Chip faults default to the first chip."""
        self._call("fault", node=node, kind=kind, chips=chips)

    def heal(self, node: str | None = None, kind: str | None = None, *chips: int) -> None:
        """Clear the matching faults; with no node, on all nodes."""
        self._call("heal", node=node, kind=kind, chips=chips)

    def finish_pod(self, namespace: str, name: str, exit_code: int) -> None:
        """End a pod, whatever its restart policy."""
        self._call("finish", namespace=namespace, name=name, exit_code=exit_code)

    def crash_pod(self, namespace: str, name: str, exit_code: int = 1) -> None:
        """End a pod's containers. Its restart policy decides whether they start again."""
        self._call("crash", namespace=namespace, name=name, exit_code=exit_code)

    def pause(self, node: str) -> None:
        """Stop writing the node's ConfigMaps, so that a test can write its own."""
        self._call("pause", node=node, paused=True)

    def resume(self, node: str) -> None:
        self._call("pause", node=node, paused=False)

    def load(self, node: str, *chips: int, **readings: float) -> None:
        """Set `hbm` and `utilization` (percent) or `temperature`; -1 is a failed reading."""
        self._call("load", node=node, chips=chips, readings=readings)

    def clusterd(self, shape: str | None = "v6", shard_size: int = 1000) -> None:
        """Also publish ClusterD's ConfigMaps, shaped as `v6` or `newest`; None removes them."""
        self._call("clusterd", shape=shape, shard_size=shard_size)

    def _call(self, verb: str, **arguments: Any) -> None:
        self._client.request("POST", f"/{verb}", arguments)
