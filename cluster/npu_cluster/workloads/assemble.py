"""Builds a Job from its pods, its owner and its PodGroup."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, replace

from npu_cluster.decode import annotations as keys
from npu_cluster.decode.objects import dig, seconds, strings, whole_number
from npu_cluster.decode.shapes import read_shape
from npu_cluster.kube.api import Json
from npu_cluster.workloads import adapter_for
from npu_cluster.workloads.base import Outline, Place, Role, count
from npu_core.options import (
    PREEMPTIBLE,
    QUEUE_KEYS,
    TIME_LIMIT,
    LabelReader,
    NetworkTopology,
    Options,
    option_values,
    read_options,
)
from npu_core.shapes import Shape
from npu_core.workloads import Gang, Pod, Ref, Seat

# What a workload's author can get wrong in a CRD that has no strict schema.
MALFORMED = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


@dataclass(frozen=True)
class Parts:
    id: str
    pods: Sequence[Pod]
    ref: Ref | None = None
    owner: Json | None = None  # None also for a kind that has no adapter
    group: Json | None = None
    sub_healthy: str = "graceExit"


def assemble(parts: Parts, npu_resources: Set[str], max_gang: int) -> Gang:
    pods, ref, source = parts.pods, parts.ref, parts.owner or parts.group
    namespace, _, name = parts.id.partition("/")
    created = seconds(dig(source, "metadata", "creationTimestamp"))
    job = Gang(
        id=parts.id,
        namespace=namespace,
        name=ref.name if ref else name,
        uid=ref.uid if ref else dig(parts.group, "metadata", "uid") or "",
        pods=tuple(pods),
        owner=ref,
        pod_group=dig(parts.group, "metadata", "name") or "",
        priority=max((pod.priority for pod in pods), default=0),
        # By its newest pod, or relabelling an old one would move a gang ahead of others' holds.
        created=created or max((pod.created for pod in pods), default=0.0),
    )
    try:
        return _fill(job, parts, npu_resources, max_gang)
    except MALFORMED as error:
        return replace(job, problem=f"its spec is malformed ({error!r}): correct it"[:300])


def seat_of(owner: Json | None, pod: Pod) -> str:
    adapter = owner and adapter_for(owner["apiVersion"], owner["kind"])
    role, index = adapter.place(owner, pod) if owner and adapter else ("", -1)
    if index < 0 and not role and pod.shape.resource:
        index = whole_number(pod.annotations.get(keys.RANK))
    return f"{role}/{index}" if index >= 0 else ""


def _fill(job: Gang, parts: Parts, npu_resources: Set[str], max_gang: int) -> Gang:
    owner = parts.owner
    adapter = owner and adapter_for(owner["apiVersion"], owner["kind"])
    if owner and adapter:
        outline = adapter.outline(owner, job.pods)
        places = {pod.uid: adapter.place(owner, pod) for pod in job.pods}
    else:
        outline, places = Outline((), coupled=False), {pod.uid: ("", -1) for pod in job.pods}
    values = _values(parts, outline)
    options, terms = read_options(values, parts.sub_healthy), LabelReader(values)
    spec, group = dig(owner, "spec"), dig(parts.group, "spec")
    queues = (
        terms.text(QUEUE_KEYS[0]),
        dig(group, "queue"),
        dig(spec, "queue"),
        dig(spec, "runPolicy", "schedulingPolicy", "queue"),
        *map(terms.text, QUEUE_KEYS[1:]),
    )
    deadline = dig(spec, "activeDeadlineSeconds") or dig(spec, "runPolicy", "activeDeadlineSeconds")
    job = replace(
        job,
        queue=next((str(q) for q in queues if q and q != "default"), terms.text(QUEUE_KEYS[0])),
        time_limit=terms.duration(TIME_LIMIT) or count(deadline, 0),
        preemptible=terms.switch(PREEMPTIBLE),
    )
    options = replace(options, warnings=(*options.warnings, *terms.problems))
    if topology := dig(group, "networkTopology") or dig(spec, "networkTopology"):
        rule = NetworkTopology(
            topology.get("mode") != "soft",
            topology.get("highestTierAllowed"),
            topology.get("highestTierName") or "",
        )
        options = replace(options, network_topology=rule)
    minimum = count(dig(parts.group, "spec", "minMember"), 0) or outline.minimum
    if not adapter:
        replicas = max(options.gang_size or minimum, 1)
        outline = replace(outline, roles=[Role("", replicas, None)])
    replicas = sum(role.replicas for role in outline.roles)
    size = _size(outline, options, minimum, replicas)
    coupled = outline.coupled and options.gang_size != 1
    job = replace(
        job,
        options=options,
        gang=size > 1 or coupled or replicas == 1 == max(len(job.pods), 1) or options.sp_block > 0,
        replicas=replicas,
        suspended=outline.suspended,
        finished=outline.finished or bool(dig(owner, "metadata", "deletionTimestamp")),
        problem=_problem(job, options, outline, size, max_gang),
    )
    if replicas > max_gang:
        return job  # its replicas stand alone, or it is refused: neither needs seats
    job = _seat(job, outline, places, npu_resources)
    return replace(job, size=max(1, size - max(replicas - len(job.seats), 0)))


def _size(outline: Outline, options: Options, minimum: int, replicas: int) -> int:
    if options.gang_size:
        return options.gang_size
    # Blocks and switches are planned for the whole job, whatever its minimum.
    if options.sp_block or options.tor_affinity:
        return replicas
    if outline.coupled:
        return minimum or replicas
    return replicas if options.ring_controller else max(minimum, 1)


def _problem(job: Gang, options: Options, outline: Outline, size: int, max_gang: int) -> str:
    if options.errors:
        return "; ".join(options.errors)
    if size > max_gang:
        return f"a gang of {size} pods is over the limit of {max_gang} (limits.gangSize)"
    if size > 1 and outline.one_by_one:
        return f"a gang needs all its pods at once, but {outline.one_by_one}"
    replicas = sum(role.replicas for role in outline.roles)
    if 0 < replicas < options.gang_size:
        return f"npusched.io/gang-size is {size}, but it runs {replicas} pods: lower the gang size"
    if job.owner or job.pod_group or not job.pods:
        return ""
    named = "npusched.io/gang" in job.pods[0].labels
    if named and not options.gang_size:
        return "the label npusched.io/gang needs the annotation npusched.io/gang-size: add it"
    if size > 1 and not named and keys.POD_GROUP not in job.pods[0].annotations:
        return "npusched.io/gang-size needs the label npusched.io/gang on bare pods: add it"
    return ""


def _values(parts: Parts, outline: Outline) -> dict[str, str]:
    described = [parts.owner, parts.group, *(role.template for role in outline.roles)]
    sources: list[Mapping[str, str]] = [
        strings(item, "metadata", part) for item in described for part in ("labels", "annotations")
    ]
    # During a rollout only the new template counts, or changing a label would stop it.
    if not (outline.rolling and any(role.template for role in outline.roles)):
        for pod in [pod for pod in parts.pods if not pod.terminating] or parts.pods:
            sources += (pod.labels, pod.annotations)
    values = _merge(sources)
    # ClusterD pauses process-level recovery by relabelling the PodGroup alone.
    recover = dig(parts.group, "metadata", "labels", "process-recover-enable")
    return values if recover is None else values | {"process-recover-enable": recover}


def _merge(sources: Iterable[Mapping[str, str]]) -> dict[str, str]:
    found: dict[str, dict[str, str]] = defaultdict(dict)
    for source in sources:
        for key, value in option_values(source).items():
            if value:
                found[key].setdefault(value.lower(), value)
    return {key: "|".join(sorted(values.values())) for key, values in found.items()}


def _seat(
    job: Gang, outline: Outline, places: Mapping[str, Place], npu_resources: Set[str]
) -> Gang:
    """Number the seats, role by role, and find each pod's."""
    by_role: dict[str, list[Pod]] = defaultdict(list)
    for pod in job.pods:
        by_role[places[pod.uid][0]].append(pod)
    seats: list[Seat] = []
    seat_of, ranks, first_rank = {}, {}, 0
    for role in outline.roles:
        pods = by_role[role.name]
        shape, labels = _role_template(job, role, pods, npu_resources)
        for pod in pods:
            index, rank = places[pod.uid][1], whole_number(pod.annotations.get(keys.RANK))
            if index < 0 <= rank and pod.shape.resource:
                index = rank - first_rank
            if index >= 0:
                seat_of[pod.uid] = f"{role.name}/{index}"
                if pod.shape.resource:
                    ranks[pod.uid] = rank if rank >= 0 else first_rank + index
        indexes = role.indexes
        if indexes is None:
            done = {seat_of.get(pod.uid) for pod in pods if pod.phase == "Succeeded"}
            indexes = [i for i in range(role.replicas) if f"{role.name}/{i}" not in done]
        seats += (
            Seat(
                f"{role.name}/{i}",
                first_rank + i if shape.resource else -1,
                role.name,
                shape,
                labels,
            )
            for i in indexes
        )
        first_rank += role.replicas if shape.resource else 0
    if not any(role.template for role in outline.roles):
        first_rank -= sum(pod.live and not pod.shape.resource for pod in job.pods)
    npu_pods = max(first_rank, 1) if job.gang else 1
    return replace(job, seats=tuple(seats), seat_of=seat_of, ranks=ranks, npu_pods=npu_pods)


def _role_template(
    job: Gang, role: Role, pods: Sequence[Pod], npu_resources: Set[str]
) -> tuple[Shape, Mapping[str, str]]:
    """What the role's unseen pods will be like. A real pod shows what admission adds."""
    if pods:
        model = max(pods, key=lambda pod: (bool(pod.shape.resource), not pod.node, pod.created))
        return model.shape, model.labels
    labels = strings(role.template, "metadata", "labels") | dict(role.labels)
    spec = dig(role.template, "spec") or {}
    return read_shape(spec, job.namespace, labels, npu_resources)[0], labels
