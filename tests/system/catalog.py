"""All the named scripts."""

from tests.system import node_scenarios, scenarios

SCENARIOS = scenarios.SCENARIOS | node_scenarios.SCENARIOS
