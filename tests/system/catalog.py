"""All the named scripts."""

from tests.system import hang_scenarios, mixed_scenarios, node_scenarios, scenarios

SCENARIOS = scenarios.SCENARIOS | node_scenarios.SCENARIOS | hang_scenarios.SCENARIOS
SCENARIOS |= mixed_scenarios.SCENARIOS
