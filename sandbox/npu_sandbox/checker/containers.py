"""Judges invariant 1 on real nodes: no chip is in two live containers.

A container has a chip if containerd gave it the chip's device file, whether or not it has opened
that yet. It is live while its cgroup has a process. Pod objects play no part, since a container
can outlive its pod's.
"""

import itertools
import re
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import orjson

from npu_sandbox.checker.pods import Violation
from npu_sandbox.real.node import Node

SAMPLE_SECONDS = 0.05
_BUNDLES = "run/containerd/io.containerd.runtime.v2.task/k8s.io"
_ANNOTATIONS = "io.kubernetes.cri."


@dataclass(frozen=True)
class Container:
    id: str
    node: str
    namespace: str
    pod: str
    pod_uid: str
    chips: frozenset[int]
    cgroup: Path

    @property
    def live(self) -> bool:
        try:
            return bool((self.cgroup / "cgroup.procs").read_bytes())
        except OSError:
            return False


@dataclass
class Span:
    """The first and the last sample that showed something, on the monotonic clock."""

    first: float
    last: float

    @property
    def seconds(self) -> float:
        return self.last - self.first


class Sightings:
    """Turns samples of the live containers into their lifetimes and overlaps."""

    def __init__(self) -> None:
        self.lives: dict[Container, Span] = {}
        self._overlaps: dict[tuple[Container, Container], Span] = {}

    def add(self, live: Iterable[Container], now: float) -> None:
        ordered = sorted(live, key=lambda each: each.id)
        for container in ordered:
            self.lives.setdefault(container, Span(now, now)).last = now
        for one, other in itertools.combinations(ordered, 2):
            if one.node == other.node and one.chips & other.chips:
                self._overlaps.setdefault((one, other), Span(now, now)).last = now

    def violations(self) -> list[Violation]:
        """One sample proves nothing: a container may end, and the next start, while it is taken."""
        return [
            Violation(
                1,
                f"chips {sorted(one.chips & other.chips)} of {one.node} were in the containers of "
                f"both {one.pod} and {other.pod} for {span.seconds:.1f} s",
            )
            for (one, other), span in self._overlaps.items()
            if span.seconds
        ]


class ContainerMonitor:
    """Samples the nodes' containers on a background thread."""

    def __init__(self, nodes: Callable[[], Iterable[Node]]) -> None:
        self._nodes = nodes
        self._known: dict[Path, Container | None] = {}
        self._sightings = Sightings()
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._follow, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        self._thread.join()

    def reset(self) -> None:
        """Forget the past, between tests."""
        with self._lock:
            self._sightings = Sightings()

    def live(self) -> list[Container]:
        """The containers that have chips now."""
        with self._lock:
            return self._sample()

    def lives(self) -> dict[Container, Span]:
        """Every container that has had chips, and when."""
        with self._lock:
            return dict(self._sightings.lives)

    def violations(self) -> list[Violation]:
        with self._lock:
            if not self._thread.is_alive():
                return [Violation(1, "the checker has stopped following the containers")]
            return self._sightings.violations()

    def _follow(self) -> None:
        while not self._closing.wait(SAMPLE_SECONDS):
            self.live()

    def _sample(self) -> list[Container]:
        known = {}
        for node in self._nodes():
            for bundle in (node.root / _BUNDLES).glob("*"):
                try:
                    known[bundle] = (
                        self._known[bundle] if bundle in self._known else _read(node, bundle)
                    )
                except (OSError, orjson.JSONDecodeError):  # containerd is writing or removing it
                    continue
        self._known = known
        live = [each for each in known.values() if each and each.live]
        self._sightings.add(live, time.monotonic())
        return live


def _read(node: Node, bundle: Path) -> Container | None:
    """None for a container without chips, and for a privileged one, which gets every device."""
    spec = orjson.loads((bundle / "config.json").read_bytes())
    devices = [device["path"] for device in spec["linux"].get("devices", ())]
    found = (re.fullmatch(r"/dev/davinci(\d+)", path) for path in devices)
    chips = frozenset(int(match[1]) for match in found if match)
    if not chips or "/dev/kmsg" in devices:
        return None
    notes = spec["annotations"]
    names = (notes[f"{_ANNOTATIONS}sandbox-{key}"] for key in ("namespace", "name", "uid"))
    namespace, pod, uid = names
    cgroup = node.cgroups["pids"] / spec["linux"]["cgroupsPath"].lstrip("/")
    return Container(bundle.name, node.name, namespace, pod, uid, chips, cgroup)
