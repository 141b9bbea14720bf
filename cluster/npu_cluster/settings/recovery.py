"""Settings for fault recovery."""

from typing import Any, Literal

from pydantic import Field, field_validator

from npu_cluster.settings.base import Section
from npu_core.recovery.policy import RecoveryPolicy

_DEFAULT = RecoveryPolicy()


class Holds(Section):
    seconds: float = Field(_DEFAULT.hold_seconds, ge=1)
    """How long chips stay reserved for a job once the pods that used them have gone.
    A job that restarts keeps them for longer, while it can foreseeably start."""

    spare_notice_seconds: float = Field(10, ge=1)
    """How long a preemptible job on a spare node gets to stop, whatever its grace period."""


class Faults(Section):
    not_ready_seconds: float = Field(_DEFAULT.not_ready_seconds, ge=0)
    """How long a node may be NotReady before its jobs restart."""

    heartbeat_seconds: float = Field(_DEFAULT.heartbeat_seconds, ge=0)
    """How long a node's Lease may go unrenewed before its jobs restart. 0 ignores Leases."""

    sub_healthy_strategy: Literal["ignore", "graceExit", "forceExit"] = "graceExit"
    """For jobs without the label `subHealthyStrategy`. Huawei's scheduler uses `ignore`."""


class Hangs(Section):
    start_up_seconds: float = Field(_DEFAULT.start_up_seconds, ge=0)
    """The device plugin's report of a hang is ignored until a job has run for this long, or
    Prometheus has shown it at work."""

    unused_seconds: float = Field(_DEFAULT.unused_seconds, ge=1)
    """A training job is hung once Prometheus has shown all its chips unused for this long.
    Keep it above your longest checkpoint."""


class Restarts(Section):
    force_on_dead_nodes: bool = _DEFAULT.force_on_dead_nodes
    """Skip the grace period for running pods on a dead node, which cannot stop them."""

    rack_after_seconds: float = Field(_DEFAULT.rack_after_seconds, ge=0)
    """With `pod-rescheduling`: how long a new pod may wait before its `ra-block` group restarts."""

    block_after_seconds: float = Field(_DEFAULT.block_after_seconds, ge=0)
    """With `pod-rescheduling`: how long a new pod may wait before its whole block restarts."""

    job_after_seconds: float = Field(_DEFAULT.job_after_seconds, ge=0)
    """With `pod-rescheduling`: how long a new pod may wait before the whole job restarts."""

    shrink_after_seconds: float = Field(_DEFAULT.shrink_after_seconds, ge=1)
    """With `elastic-scheduling`: how long a job waits at full size before it is made smaller."""

    grow_after_seconds: float = Field(_DEFAULT.grow_after_seconds, ge=1)
    """How long a job that was made smaller runs before it is restarted larger, if there is room."""

    release_after_seconds: float = Field(_DEFAULT.release_after_seconds, ge=1)
    """Without fault labels: how long a lost pod's replacement may wait before the gang restarts."""

    prefer_previous_node: bool = _DEFAULT.prefer_previous_node
    """A rank that was evicted, suspended or scaled away prefers the node that it had."""

    back_off_seconds: float = Field(_DEFAULT.back_off_seconds, ge=0)
    """The pause after a job's second crash in a row. It doubles with each further crash."""

    max_back_off_seconds: float = Field(_DEFAULT.max_back_off_seconds, ge=0)
    """The longest pause between a crash and the restart."""

    stable_seconds: float = Field(_DEFAULT.stable_seconds, ge=0)
    """How long a job must run for its next crash to count as a first one."""


class Brake(Section):
    share: float = Field(_DEFAULT.brake_share, ge=0, le=1)
    """Restarts pause when this share of NPU nodes fails at once. 0 turns the brake off."""

    min_nodes: int = Field(_DEFAULT.brake_min_nodes, ge=1)
    """Fewer failed nodes than this never pause restarts."""

    window_seconds: float = Field(_DEFAULT.brake_window, ge=1)
    """Failures within this time of each other count as happening at once."""

    seconds: float = Field(_DEFAULT.brake_seconds, ge=1)
    """The longest that one mass failure pauses restarts. The pause ends when the nodes return."""

    burst_nodes: int = Field(_DEFAULT.burst_nodes, ge=2)
    """So many nodes failing within `burstSeconds` are a burst, which may be a mass failure."""

    burst_seconds: float = Field(_DEFAULT.burst_gap, ge=0)
    """In a burst, restarts wait until no node has failed for this long. 0 never waits."""


class Quarantine(Section):
    chip_faults: int = Field(_DEFAULT.chip_faults, ge=0, le=20)
    """Faults of one chip within the window that keep new pods off it. 0 turns this off."""

    node_faults: int = Field(_DEFAULT.node_faults, ge=0, le=20)
    """Faults of a node or its switch within the window that close it. 0 turns this off."""

    node_crashes: int = Field(_DEFAULT.node_crashes, ge=0, le=20)
    """Different jobs crashing on one node within the window that close it. 0 turns this off."""

    window_seconds: float = Field(_DEFAULT.strike_window, ge=1)
    """How long an offence is remembered."""

    seconds: float = Field(_DEFAULT.cool_down, ge=1)
    """The first quarantine. Each further one is twice as long."""

    max_seconds: float = Field(_DEFAULT.max_cool_down, ge=1)
    """The longest quarantine."""

    max_node_share: float = Field(_DEFAULT.max_barred_share, ge=0, le=1)
    """The share of NPU nodes that crashes may close at once. One node is always allowed."""


class NodeCheck(Section):
    template: dict[str, Any] = Field(default_factory=dict)
    """A pod template that a node must pass after a fault, a quarantine or a drain, before it takes
    jobs. Its first container gets the node's free chips. Empty turns checks off."""

    max_concurrent: int = Field(4, ge=1)
    """How many nodes are checked at one time."""

    timeout_seconds: float = Field(900, ge=1)
    """A check fails if its pod has not succeeded this long after its creation."""

    @field_validator("template")
    @classmethod
    def _is_a_pod_template(cls, template: dict[str, Any]) -> dict[str, Any]:
        match template:
            case {"spec": {"nodeName": _} | {"affinity": _}}:
                raise ValueError("npusched chooses the node: remove spec.nodeName or spec.affinity")
            case {"spec": {"containers": [{"name": str(), "image": str()} as first, *_]}}:
                resources = first.get("resources") or {}
            case _ if template:
                raise ValueError("it needs spec.containers, each with a name and an image")
            case _:
                return template
        for part in (resources, template.get("metadata") or {}):
            if not isinstance(part, dict):
                raise ValueError("its metadata and its container's resources should be mappings")
        if "huawei.com/" in str(resources):
            raise ValueError("npusched adds the chips: remove them from the container's resources")
        return template


class RecoverySettings(Section):
    grace_over_time: int = Field(900, ge=2, le=3600)
    """Seconds that a graceful restart may take before the remaining pods are deleted by force."""

    holds: Holds = Field(default_factory=Holds)
    faults: Faults = Field(default_factory=Faults)
    hangs: Hangs = Field(default_factory=Hangs)
    restarts: Restarts = Field(default_factory=Restarts)
    brake: Brake = Field(default_factory=Brake)
    quarantine: Quarantine = Field(default_factory=Quarantine)
    node_check: NodeCheck = Field(default_factory=NodeCheck)

    def recovery_policy(self, rollback_seconds: float) -> RecoveryPolicy:
        return RecoveryPolicy(
            grace_over_time=self.grace_over_time,
            hold_seconds=self.holds.seconds,
            not_ready_seconds=self.faults.not_ready_seconds,
            heartbeat_seconds=self.faults.heartbeat_seconds,
            rollback_after=rollback_seconds,
            **dict(self.hangs),
            **dict(self.restarts),
            brake_share=self.brake.share,
            brake_min_nodes=self.brake.min_nodes,
            brake_window=self.brake.window_seconds,
            brake_seconds=self.brake.seconds,
            burst_nodes=self.brake.burst_nodes,
            burst_gap=self.brake.burst_seconds,
            chip_faults=self.quarantine.chip_faults,
            node_faults=self.quarantine.node_faults,
            node_crashes=self.quarantine.node_crashes,
            strike_window=self.quarantine.window_seconds,
            cool_down=self.quarantine.seconds,
            max_cool_down=self.quarantine.max_seconds,
            max_barred_share=self.quarantine.max_node_share,
            checks_nodes=bool(self.node_check.template),
        )
