"""An example weigher. Put this folder on PYTHONPATH, then add to the settings:

weighers:
  power:
    path: cheap_power:weigh
    multiplier: 0.5
"""

from npu_core.nodes import Node
from npu_core.plans import Request

TARIFFS = {"low": 1.0, "high": 0.0}


def weigh(node: Node, request: Request) -> float:
    """Prefer halls where power is cheap, by the node label `example.com/tariff`."""
    return TARIFFS.get(node.labels.get("example.com/tariff", ""), 0.5)
