"""The operator: restarts, holds, preemption, rebalancing and published state."""
