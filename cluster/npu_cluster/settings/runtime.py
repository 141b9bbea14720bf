"""Settings for the daemons' dealings with the cluster."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from npu_cluster.settings.base import Section

_lower = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
_listed = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)


class HealthSettings(Section):
    source: Annotated[Literal["auto", "per-node", "clusterd"], _lower] = "auto"
    """Read the ConfigMaps of the device plugin and NodeD (`per-node`), or those of `clusterd`.
    `auto` prefers ClusterD's for as long as it runs."""

    max_age_seconds: float = Field(1800, ge=1)
    """A device plugin that writes nothing for this long gets no new pods. No job is restarted."""

    verify_check_code: bool = True
    """Treat a report whose `CheckCode` does not match as unreadable."""


class Barrier(Section):
    timeout_seconds: float = Field(30, ge=1)
    """How long a gang's members wait in `bind` without a new arrival."""

    max_seconds: float = Field(300, ge=1)
    """The longest that a `bind` call is held. `scheduler-config` sets a timeout above it."""

    admission_seconds: float = Field(20, ge=0)
    """How long to wait for the device plugin to take the previous pod of a size on a node."""

    rollback_seconds: float = Field(120, ge=1)
    """How long a half-bound gang may take to complete before its bound pods are stopped."""


class Assumptions(Section):
    ttl_seconds: float = Field(60, ge=1)
    """How long a pod keeps the chips that `filter` chose for it when no `bind` follows."""

    nominate_from_nodes: int = Field(1000, ge=0)
    """Has no effect: npusched nominates no nodes."""

    bind_directly_from_nodes: int = Field(100, ge=0)
    """From this many nodes, queued pods that are alike are bound without asking kube-scheduler
    about each. 0 is never, and also keeps new jobs from overtaking its retries."""


class Limits(Section):
    gang_size: int = Field(20_000, ge=1)
    """The largest gang, in pods."""

    body_bytes: int = Field(128 * 2**20, ge=1024)
    """The largest request that the extender reads."""


class Metrics(Section):
    prometheus_url: str = Field("", pattern=r"^(https?://\S+)?$")
    """The Prometheus that scrapes npu-exporter, as `http://host:port`. Empty turns load off."""

    token_file: str = ""
    """A file with a bearer token for it, which is read for every poll."""

    ca_file: str = ""
    """A PEM file with the authorities to trust for an `https` URL, in place of the system's."""

    interval_seconds: float = Field(30, gt=0)
    """How often it is polled."""

    max_age_seconds: float = Field(180, gt=0)
    """Readings older than this count as missing."""

    node_label: str = Field("node", pattern=r"^[A-Za-z_]\w*$")
    """The label, added by relabelling, that names a series' node."""


class Pressure(Section):
    memory_percent: float = Field(90, gt=0, le=100)
    """Memory use of a free or shared chip that earns `npusched.io/pressure-memory`."""

    celsius: float = Field(85, gt=0)
    """The chip temperature that earns `npusched.io/pressure-thermal`."""

    for_seconds: float = Field(300, ge=0)
    """How long a limit must be reached before the node is labelled."""


class RuntimeSettings(Section):
    namespace: str = Field("npusched", pattern=r"^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$")
    """Where job state and the operator's Lease are kept."""

    scheduler_names: Annotated[frozenset[str], _listed] = frozenset()
    """Look after only the jobs of these schedulers. Empty means every job that uses NPUs."""

    watch_timeout_seconds: int = Field(30, ge=1)
    """How often watches are renewed. A silent connection is noticed 3 s after that."""

    health: HealthSettings = Field(default_factory=HealthSettings)
    barrier: Barrier = Field(default_factory=Barrier)
    claims: Assumptions = Field(default_factory=Assumptions)
    limits: Limits = Field(default_factory=Limits)
    metrics: Metrics = Field(default_factory=Metrics)
    pressure: Pressure = Field(default_factory=Pressure)
