"""The extender's Prometheus metrics."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

_VERB_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30, 120)
_WAIT_BUCKETS = (1, 2, 5, 10, 30, 60, 300, 900, 3600, 4 * 3600, 24 * 3600)


class Metrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        self.verbs = Histogram(
            "npusched_verb_seconds",
            "Time to answer kube-scheduler; for bind, the barrier is included",
            ["verb"],
            buckets=_VERB_BUCKETS,
            registry=registry,
        )
        self.gang_wait = Histogram(
            "npusched_gang_wait_seconds",
            "Time from a gang's first pod being created to its Bindings",
            buckets=_WAIT_BUCKETS,
            registry=registry,
        )
        self.timeouts = Counter(
            "npusched_claim_timeouts", "Claims that ran out of time", registry=registry
        )
        self.weigher_failures = Counter(
            "npusched_weigher_failures", "Decisions that skipped a weigher", registry=registry
        )
        self.claims = Gauge("npusched_claims", "Pods with chips claimed", registry=registry)
        self.paused = Gauge(
            "npusched_scheduling_paused", "1 from `pause` until `resume`", registry=registry
        )
        self.at_risk = Gauge(
            "npusched_bookings_at_risk", "Bookings that lack sound nodes", registry=registry
        )
        self.fragmentation = Gauge(
            "npusched_fragmentation_ratio",
            "Share of free chips that are not on wholly free nodes",
            registry=registry,
        )
