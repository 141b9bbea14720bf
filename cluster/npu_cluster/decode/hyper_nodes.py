"""Volcano's HyperNodes: a site's network, described as a tree of groups of nodes."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from npu_cluster.decode.objects import dig, label_selector
from npu_cluster.kube.api import Json
from npu_core.nodes import HyperNode
from npu_core.shapes import Requirement


@dataclass(frozen=True, slots=True)
class Members:
    """Selects nodes, or HyperNodes, in any of the three ways."""

    names: frozenset[str]
    patterns: tuple[re.Pattern[str], ...]
    selectors: tuple[tuple[Requirement, ...], ...]

    def include(self, name: str, labels: Mapping[str, str]) -> bool:
        return (
            name in self.names
            or any(pattern.search(name) for pattern in self.patterns)
            or any(all(each.matches(labels) for each in selector) for selector in self.selectors)
        )


@dataclass(frozen=True, slots=True)
class HyperNodeSpec:
    identity: HyperNode
    nodes: Members
    children: Members


def read_hyper_node(item: Json) -> HyperNodeSpec:
    """Raises `re.error` for a bad pattern."""
    spec = item["spec"]
    identity = HyperNode(
        item["metadata"]["name"], spec.get("tier") or 0, spec.get("tierName") or ""
    )
    return HyperNodeSpec(identity, _members(spec, "Node"), _members(spec, "HyperNode"))


def _members(spec: Json, kind: str) -> Members:
    chosen = [m.get("selector") or {} for m in spec.get("members") or () if m.get("type") == kind]
    return Members(
        frozenset(name for each in chosen if (name := dig(each, "exactMatch", "name"))),
        tuple(re.compile(text) for each in chosen if (text := dig(each, "regexMatch", "pattern"))),
        tuple(
            label_selector(each["labelMatch"])
            for each in chosen
            if kind == "Node" and each.get("labelMatch")
        ),
    )
