"""Builds one Gang from its workload's blueprint and its own pods."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any

from npu_cluster.decode import annotations as keys
from npu_cluster.decode.objects import dig, strings, whole_number
from npu_cluster.decode.shapes import read_shape
from npu_cluster.decode.volumes import read_claim_uses
from npu_cluster.workloads.base import MALFORMED, Part, Place, RoleSpec, count, text
from npu_cluster.workloads.blueprint import Blueprint, Terms
from npu_cluster.workloads.native_group import NativeGroup
from npu_cluster.workloads.owner import malformed
from npu_cluster.workloads.pod_group import PodGroup, is_automatic
from npu_cluster.workloads.priorities import Priorities
from npu_core.options import Options, quoted
from npu_core.shapes import PodTerm, Requirement, Shape, VolumeNeeds
from npu_core.spans import without
from npu_core.volumes import ClaimUse
from npu_core.workloads import Gang, Pod, Role, Seats, Workload

MAX_PROBLEM = 1000
# Creation times are whole seconds. This much orders the groups that were made in the same one.
_TICK = 1e-5


@dataclass(frozen=True)
class Site:
    """What holds for every gang of a cluster."""

    npu_resources: Set[str]
    max_gang: int
    priorities: Priorities
    # Takes a gang's id, a shape, its namespace and its claims. Adds what those refer to.
    complete: Callable[[str, Shape, str, Sequence[ClaimUse]], Shape]


@dataclass(frozen=True, slots=True)
class Members:
    """The pods of one gang."""

    id: str
    part: Part | None
    pods: Sequence[Pod]
    places: Mapping[str, Place]  # by UID
    group: PodGroup | None  # the one that they name, even if it gives the workload no id
    superfluous: bool = False  # it is an unnumbered replica, and the others are enough
    native: Sequence[NativeGroup] = ()  # the PodGroups of Kubernetes' own that they are in


def assemble(blueprint: Blueprint, members: Members, site: Site) -> Gang:
    try:
        return _Assembly(blueprint, members, site).gang()
    except MALFORMED as error:
        return Gang(**_identity(blueprint, members, 1), problem=malformed(error))


def _identity(blueprint: Blueprint, members: Members, gangs: int) -> dict[str, Any]:
    namespace, _, name = blueprint.id.partition("/")
    ref, group, part, outline = blueprint.ref, blueprint.group, members.part, blueprint.outline
    name = ref.name if ref else name
    lasting = blueprint.instance_of or ref or (group.ref if group else None)
    born = blueprint.top.created if blueprint.top else 0.0
    numbered = part and (gangs > 1 or members.id != blueprint.id)
    return {
        "id": members.id,
        "namespace": namespace,
        "name": f"{name}:{part}" if numbered else name,
        "uid": lasting.uid if lasting else "",
        "pods": tuple(members.pods),
        "owner": blueprint.wrapper.ref if blueprint.wrapper else ref,
        "pod_group": members.group.ref.name if members.group else "",
        "workload": Workload(blueprint.id, name, gangs, outline.endless, born, outline.updating),
        "part": str(part) if part else "",
    }


def _beside(leader: Pod, shape: Shape, labels: Mapping[str, str]) -> tuple[Shape, dict[str, str]]:
    """A worker as if it had its leader's affinity, which keeps the two in one domain."""
    terms = leader.shape.pod_affinity
    read = {requirement.key for term in terms for requirement in term.selector}
    shared = {key: value for key, value in leader.labels.items() if key in read}
    return replace(shape, pod_affinity=terms), {**labels, **shared}


def _exclusive_jobs(
    spec: RoleSpec, shape: Shape, labels: Mapping[str, str]
) -> Iterator[tuple[int, tuple[Shape, Mapping[str, str]]]]:
    """Each Job's first index, with the shape and labels that its pods will be given."""
    label, topology, values = spec.exclusive
    for job, value in enumerate(values):
        fellows = PodTerm((Requirement(label, "In", (value,)),), (), topology)
        others = (Requirement(label, "Exists"), Requirement(label, "NotIn", (value,)))
        apart = (*shape.anti_affinity, PodTerm(others, (), topology))
        own = replace(shape, pod_affinity=(*shape.pod_affinity, fellows), anti_affinity=apart)
        yield job * spec.width, (own, {**labels, label: value})


class _Assembly:
    def __init__(self, blueprint: Blueprint, members: Members, site: Site) -> None:
        self.blueprint, self.members, self.site = blueprint, members, site
        self.outline, self.part, self.group = blueprint.outline, members.part, members.group
        self.pods, self.namespace = members.pods, blueprint.id.partition("/")[0]
        self.staying = [pod for pod in self.pods if not pod.terminating] or self.pods
        self.terms: Terms = blueprint.terms(self.staying, self.group)
        self.series = self.outline.series.get(self.part.series) if self.part else None
        self.independent = bool(self.part and not self.series)
        self.seat_of: dict[str, str] = {}
        self.ranks: dict[str, int] = {}

    def gang(self) -> Gang:
        blueprint, outline, terms = self.blueprint, self.outline, self.terms
        specs = self._specs()
        replicas = 1 if self.independent else sum(spec.replicas for spec in specs)
        size = self._size(replicas)
        if not blueprint.owner and not self.independent:
            replicas, specs = size, [RoleSpec("", size, None)]
        roles = self._roles(specs, size >= replicas)
        # A gang over the limit is refused or starts pod by pod. Neither needs seats.
        seats = Seats(roles) if replicas <= self.site.max_gang else ()
        filled = replicas - len(seats) if replicas <= self.site.max_gang else 0
        owners = [each for each in (blueprint.owner, blueprint.wrapper) if each]
        spared = {spec.name for spec in specs if spec.spared}
        options = replace(self._options(), collective_from=self._collective_from(roles))
        priority, warning = self._priority(specs, roles)
        return Gang(
            **_identity(blueprint, self.members, self._gangs()),
            options=replace(options, warnings=(*options.warnings, warning)) if warning else options,
            size=max(size - max(filled, 0), 1),
            replicas=replicas,
            npu_pods=self._npu_pods(roles),
            roles=roles,
            seats=seats,
            seat_of=self.seat_of,
            ranks=self.ranks,
            spared=frozenset(p.uid for p in self.pods if spared and self._place(p).role in spared),
            priority=priority,
            created=self._created(),
            suspended=any(each.outline.suspended for each in owners) or self._is_scaled_away(),
            finished=blueprint.gone or any(o.deleting or o.outline.finished for o in owners),
            problem=self._problem(size, replicas)[:MAX_PROBLEM],
            queue=self._queue(),
            time_limit=terms.time_limit or self._deadline(specs),
            user=next((pod.user for pod in self.staying if pod.user), terms.user),
            preemptible=terms.preemptible,
            eviction_would_fail_job=bool(not self.part and outline.doomed)
            or bool(outline.fragile and (blueprint.managed or self.part)),
        )

    def _place(self, pod: Pod) -> Place:
        return self.members.places[pod.uid]

    def _specs(self) -> Sequence[RoleSpec]:
        if self.series and self.blueprint.owner:
            return self.blueprint.owner.adapter.roles_of(self.series, self.pods)
        if self.part and not self.blueprint.owner:
            return [RoleSpec("", 1, None)]
        return self.outline.roles

    def _gangs(self) -> int:
        """How many gangs the workload wants."""
        if not self.blueprint.owner:
            return 1
        roles = self.outline.roles
        main = sum(spec.replicas for spec in roles) if self.independent else int(bool(roles))
        return main + sum(each.count for each in self.outline.series.values())

    def _size(self, replicas: int) -> int:
        options = self.terms.options
        if self.independent:
            return 1
        if self.series:
            return max(min(options.gang_size or options.min_available or replicas, replicas), 1)
        return max(self.blueprint.size(options, replicas), 1)

    def _options(self) -> Options:
        options, outline = self._under_native_groups(self.terms.options), self.outline
        if topology := (self.group.topology if self.group else None) or outline.topology:
            options = replace(options, network_topology=topology)
        # In a rollout, a replica's old pod and its new one share its number but not their fate.
        if self.independent or (outline.pod_only and not self.part):
            return replace(options, pod_only=True)
        partial = options.pod_only or options.pod_rescheduling or options.process_recover != "off"
        if partial and outline.fragile:
            warning = f"it always restarts whole, because {outline.fragile}"
            return replace(
                options,
                pod_only=False,
                pod_rescheduling=False,
                process_recover="off",
                warnings=(*options.warnings, warning),
            )
        return options

    def _under_native_groups(self, options: Options) -> Options:
        owner = self.blueprint.owner
        for group in self.members.native:
            if group.domain_label:
                options = replace(options, domain_label=group.domain_label)
            if options.elastic and owner and group.fixes_size_of(owner.item):
                warning = f"it is never made smaller, as PodGroup {group.ref.name} fixes its size"
                options = replace(options, elastic=False, warnings=(*options.warnings, warning))
        return options

    def _native_problem(self) -> str:
        """A topology key is kept gang by gang, so its group must be exactly one gang."""
        groups = self.members.native
        for group in groups:
            shared = self.independent or (self.part and not group.controller)
            if group.domain_label and (shared or len(groups) > 1):
                return (
                    f"the topology of PodGroup {group.ref.name} is not honoured, since its pods "
                    "are not one whole gang: give each gang one PodGroup, or use pod affinity"
                )
        return next((group.problem for group in groups if group.problem), "")

    def _roles(self, specs: Sequence[RoleSpec], all_needed: bool) -> tuple[Role, ...]:
        """Number the seats, role by role, and find each pod's."""
        by_role: dict[str, list[Pod]] = defaultdict(list)
        for pod in self.pods:
            by_role[self._place(pod).role].append(pod)
        roles, first_rank = [], 0
        for spec in specs:
            pods = by_role[spec.name]
            # Each Job of a staggered role has an affinity of its own, which its first pod shows.
            shape, labels = self._model(spec, () if spec.staggered else pods)
            if spec.follows and not pods and (leaders := by_role[spec.follows]):
                shape, labels = _beside(leaders[-1], shape, labels)
            done = self._seat(spec, pods, first_rank)
            role = Role(
                spec.name,
                spec.replicas,
                spec.replicas if all_needed else spec.minimum,
                shape,
                labels,
                without(self._indexes(spec), done),
                first_rank,
                spec.stage,
                spec.width if spec.staggered else 1,
                dict(_exclusive_jobs(spec, shape, labels))
                | {self._place(p).position: (p.shape, p.labels) for p in pods if spec.staggered},
                self._own_volumes(spec, shape, pods) if spec.claims else {},
            )
            first_rank += spec.replicas if shape.resource else 0
            if not self.independent:
                roles.append(role)
            elif self.part and self.part.series == spec.name:
                roles.append(replace(role, replicas=1, minimum=1, stage=0, stagger=1))
        return tuple(roles)

    def _indexes(self, spec: RoleSpec) -> Sequence[range]:
        if self.independent and self.part:
            return [range(self.part.number, self.part.number + 1)]
        declared = None if self.series else self.outline.indexes
        return [range(spec.replicas)] if declared is None else declared

    def _seat(self, spec: RoleSpec, pods: Sequence[Pod], first_rank: int) -> list[range]:
        """Note the seat and rank of each pod that has them. Returns the seats that are done."""
        done = []
        for pod in pods:
            index, npus = self._place(pod).position, bool(pod.shape.resource)
            # Ranks start at 0 in each group, though an earlier release counted on across them.
            rank = (
                -1 if self.series and index >= 0 else whole_number(pod.annotations.get(keys.RANK))
            )
            if index < 0 <= rank and npus:
                index = rank - first_rank
            if index < 0:
                continue
            self.seat_of[pod.uid] = f"{spec.name}/{index}"
            if npus:
                self.ranks[pod.uid] = rank if rank >= 0 else first_rank + index
            if pod.phase == "Succeeded" and not (self.outline.repeats or self.outline.endless):
                done.append(range(index, index + 1))
        return done

    def _model(self, spec: RoleSpec, pods: Sequence[Pod]) -> tuple[Shape, Mapping[str, str]]:
        """What the role's unseen pods will be like. A real pod shows what admission adds."""
        labels: Mapping[str, str]
        if pods:
            model = max(pods, key=lambda pod: (bool(pod.shape.resource), not pod.node, pod.created))
            shape, labels = model.shape, model.labels
        else:
            labels = strings(spec.template, "metadata", "labels") | dict(spec.labels)
            pod_spec = dig(spec.template, "spec") or {}
            shape, _ = read_shape(pod_spec, self.namespace, labels, self.site.npu_resources)
        return self._with_claims(spec, shape), labels

    def _with_claims(self, spec: RoleSpec, shape: Shape, index: int | None = None) -> Shape:
        """Claims come from the template, because those of a real pod may be its alone."""
        uses = read_claim_uses(dig(spec.template, "spec") or {})
        for use in spec.claims:
            if use.template:
                number = None if index is None else index + self.outline.first_index
                use = replace(use, name="" if number is None else f"{use.name}-{number}")
            uses += (use,)
        return self.site.complete(self.members.id, shape, self.namespace, uses)

    def _own_volumes(
        self, spec: RoleSpec, shape: Shape, pods: Sequence[Pod]
    ) -> dict[int, VolumeNeeds | None]:
        """What the claims of each index without a pod ask for. They outlive its earlier pods."""
        present = {self._place(pod).position for pod in pods if pod.live}
        indexes = islice(chain.from_iterable(self._indexes(spec)), self.site.max_gang)
        return {i: self._with_claims(spec, shape, i).volumes for i in indexes if i not in present}

    def _collective_from(self, roles: Sequence[Role]) -> int:
        """The fewest chips of a pod that joins a rank table or a collective."""
        owner = self.blueprint.owner
        members = owner.adapter.collective if owner else "largest"
        if self.terms.options.has_rank_table or self.series or members == "all":
            return 0
        sizes = {role.shape.count for role in roles if role.replicas}
        sizes |= set() if owner else {pod.shape.count for pod in self.pods}
        if members == "none":
            return max(sizes, default=0) + 1
        return max(sizes) if len(sizes - {0}) > 1 else 0

    def _npu_pods(self, roles: Sequence[Role]) -> int:
        pods = sum(role.replicas for role in roles if role.shape.resource)
        if not self.blueprint.owner:
            pods -= sum(pod.live and not pod.shape.resource for pod in self.pods)
        return max(pods, 1)

    def _priority(self, specs: Sequence[RoleSpec], roles: Sequence[Role]) -> tuple[int, str]:
        """The gang's priority, and a warning if a ResourceQuota makes it lower than it asks for.

        A quota sees only pods. So a class that one covers counts only if the NPU pods have it.
        """
        asked = self._asked_priority(specs)
        quota = self.site.priorities.quota_on(self.namespace, asked)
        if not quota or (own := self._lowest_priority(specs, roles)) >= asked:
            return asked, ""
        return own, (
            f"its priority is {own}, not {asked}, because ResourceQuota {quota} covers that "
            "class: put priorityClassName on the template of every pod with NPUs"
        )

    def _asked_priority(self, specs: Sequence[RoleSpec]) -> int:
        """An AscendJob's class reaches only its PodGroup, not its pods."""
        classes = self.site.priorities.values
        named = (self.group.priority_class if self.group else "") or self.outline.priority_class
        named = next((g.priority_class for g in self.members.native if g.priority_class), named)
        if named in classes:
            return classes[named]
        if self.pods:
            return max(pod.priority for pod in self.pods)
        return max(map(self._template_priority, specs), default=0)

    def _lowest_priority(self, specs: Sequence[RoleSpec], roles: Sequence[Role]) -> int:
        """The lowest among its NPU pods. A template stands for pods that are not due yet."""
        unseen = {role.name for role in roles if role.replicas and role.shape.resource}
        unseen -= {self._place(pod).role for pod in self.pods}
        later = (spec for spec in specs if spec.name in unseen and (spec.stage or not self.pods))
        pods = [pod for pod in self.staying if pod.shape.resource] or self.staying
        return min([*(p.priority for p in pods), *map(self._template_priority, later)], default=0)

    def _template_priority(self, spec: RoleSpec) -> int:
        return self.site.priorities.values.get(text(spec.template, "spec", "priorityClassName"), 0)

    def _created(self) -> float:
        source = self.blueprint.top or self.blueprint.group
        # By its newest pod, or relabelling an old one would move a gang ahead of others' holds.
        newest = max((pod.created for pod in self.staying), default=0.0)
        born = source.created if source and source.created else newest
        if not self.part:
            return born
        if self.outline.updating:
            # What an update frees must go back to it, and first to the highest numbers: the
            # controller goes on to the next group only once all those above it are ready.
            return born - (self.part.number + 1) * _TICK
        own = min((pod.created for pod in self.pods if pod.live), default=newest or born)
        return own + (self.part.number * _TICK if self.series else 0)

    def _is_scaled_away(self) -> bool:
        if not (self.part and self.blueprint.owner) or any(pod.live for pod in self.pods):
            return False
        if self.series:
            return self.part.number >= self.series.count
        return self.members.superfluous

    def _queue(self) -> str:
        specs = (self.group.queue if self.group else "", self.outline.queue)
        named = (name for name in specs if name not in ("", "default"))
        return self.terms.queue or next(named, self.terms.volcano_queue)

    def _deadline(self, specs: Sequence[RoleSpec]) -> int:
        top = self.blueprint.top
        if declared := (top and top.outline.deadline) or self.outline.deadline:
            return declared
        if self.outline.repeats or self.outline.indexes is not None:
            return 0  # a Job replaces a pod that runs out of time
        each = [pod.deadline for pod in self.pods] or [
            count(dig(spec.template, "spec", "activeDeadlineSeconds"), 0) for spec in specs
        ]
        return max(each, default=0) if all(each) else 0

    def _problem(self, size: int, replicas: int) -> str:
        blueprint, options, limit = self.blueprint, self.terms.options, self.site.max_gang
        group_problem = (self.group.problem if self.group else "") or self._native_problem()
        if problem := blueprint.problem or self.outline.problem or group_problem:
            return problem
        if options.errors:
            return "; ".join(options.errors)
        if size > limit:
            return f"a gang of {size} pods is over the limit of {limit} (limits.gangSize)"
        if size > 1 and self.outline.one_by_one:
            return f"a gang needs all its pods at once, but {self.outline.one_by_one}"
        if 0 < replicas < size and size in (options.gang_size, options.min_available):
            key = (
                "npusched.io/gang-size" if options.gang_size else "huawei.com/schedule_minAvailable"
            )
            return f"{key} is {size}, but it runs {replicas} pods: lower the gang size"
        return self._naming_problem(size) if self.pods else ""

    def _naming_problem(self, size: int) -> str:
        blueprint, pod = self.blueprint, self.pods[0]
        grouped = bool(pod.group) and not is_automatic(pod.group)
        if grouped and not self.series and blueprint.id != f"{pod.namespace}/{pod.group}":
            return f"PodGroup {quoted(pod.group)} is another job's: remove {keys.POD_GROUP}"
        if blueprint.ref or blueprint.group:
            return ""
        options, named = self.terms.options, keys.GANG in pod.labels
        if named and not (options.gang_size or options.min_available):
            return "the label npusched.io/gang needs the annotation npusched.io/gang-size: add it"
        if size > 1 and not named and not grouped:
            return "npusched.io/gang-size needs the label npusched.io/gang on bare pods: add it"
        return ""
