"""The checks. Each looks at a survey and yields what is wrong, with the fix."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from itertools import count

from npu_cli.doctor.survey import Program, Survey
from npu_cluster.workloads.job import can_resume

OLDEST, NEWEST, FIRST_WITH_POLICIES = (1, 28), (1, 34), (1, 30)
EXAMPLES = 5


class Status(StrEnum):
    OK = "ok"
    SKIPPED = "skipped"
    WARNING = "warning"
    ERROR = "error"


@dataclass(frozen=True)
class Finding:
    status: Status
    message: str
    fix: str | None = None


_UNREAD = Finding(Status.SKIPPED, "Not checked, because you may not read what it needs.")


def _some(names: Iterable[object]) -> str:
    listed = sorted(set(map(str, names)))
    more = f" and {len(listed) - EXAMPLES} more" if len(listed) > EXAMPLES else ""
    return ", ".join(listed[:EXAMPLES]) + more


def kubernetes(survey: Survey) -> Iterator[Finding]:
    major, minor, patch = [*map(int, re.findall(r"[0-9]+", survey.version)), 0, 0, 0][:3]
    release, name = (major, minor), f"Kubernetes {survey.version}"
    if release < OLDEST:
        yield Finding(Status.ERROR, f"{name} is too old.", "Upgrade to 1.28 or later.")
    elif release < FIRST_WITH_POLICIES:
        yield Finding(
            Status.WARNING,
            f"{name} has no admission policies, so a tenant can name another pod's chips.",
            "Upgrade to 1.30 or later, or enforce the rules of docs/security.md another way.",
        )
    elif not can_resume(minor, patch):
        fixed = next(later for later in count(patch) if can_resume(minor, later))
        yield Finding(
            Status.WARNING,
            f"In {name}, a Job that was suspended and resumed may never complete "
            "(Kubernetes issue 134521).",
            f"Upgrade to {major}.{minor}.{fixed} or later.",
        )
    elif release > NEWEST:
        yield Finding(
            Status.WARNING,
            f"{name} is newer than any that npusched was tested on.",
            "Try it on a test cluster first.",
        )


def access(survey: Survey) -> Iterator[Finding]:
    for refusal in survey.refusals:
        fix = "Grant that right to your user, or use an administrator's kubeconfig."
        yield Finding(Status.ERROR, f"A read was refused: {refusal}", fix)


def daemons(survey: Survey) -> Iterator[Finding]:
    home = survey.settings.namespace
    ours = {p.key: p for p in survey.deployments or () if p.component}
    if survey.deployments is None:
        yield _UNREAD
    elif not ours:
        yield Finding(Status.SKIPPED, "The chart is not installed; docs/install.md says how.")
    for key, program in ours.items():
        namespace, _, name = key.partition("/")
        if namespace != home:
            fix = f"Pass --config with a file that says `namespace: {namespace}`."
            yield Finding(Status.WARNING, f"{key} is not in the namespace {home}.", fix)
        elif program.wanted and not program.ready:
            fix = f"See why: kubectl -n {namespace} logs deployment/{name}"
            yield Finding(Status.ERROR, f"No pod of {key} is ready.", fix)


def settings(survey: Survey) -> Iterator[Finding]:
    published = survey.published
    if not published:
        yield Finding(Status.SKIPPED, "No daemon has published its settings yet.")
    for problem in dict.fromkeys(each.problem for each in published.values() if each.problem):
        fix = "Correct it. The earlier settings stay in force, but a daemon that restarts fails."
        yield Finding(Status.ERROR, " ".join(problem.splitlines()), fix)
    if waiting := {name for each in published.values() for name in each.waiting}:
        message = f"The change of {_some(waiting)} is not in force."
        yield Finding(Status.WARNING, message, "Restart both daemons.")
    if len({repr(each.settings) for each in published.values()}) > 1:
        message = "The extender and the operator have different settings."
        yield Finding(Status.WARNING, message, "Give both the same file.")
    if survey.overridden:
        message = f"Volcano's Queue objects are overridden by {_some(survey.overridden)}."
        yield Finding(Status.WARNING, message, "Set each field in one place only.")


def rights(survey: Survey) -> Iterator[Finding]:
    if survey.missing_rights is None:
        yield _UNREAD
    elif not survey.missing_rights:
        home = survey.settings.namespace
        yield Finding(Status.SKIPPED, f"The chart has no service accounts in {home} yet.")
    for account, missing in (survey.missing_rights or {}).items():
        if missing:
            yield Finding(
                Status.ERROR,
                f"The service account {account} may not {_some(missing)}.",
                "Restore its roles: helm upgrade with this release's chart.",
            )


def schedulers(survey: Survey) -> Iterator[Finding]:
    if survey.deployments is None or not survey.has_inventory:
        yield _UNREAD
    for program in survey.deployments or ():
        if program.wanted and "vc-scheduler" in f"{program.image} {program.command}":
            namespace, _, name = program.key.partition("/")
            yield Finding(
                Status.ERROR,
                f"Volcano's scheduler runs as {program.key}. Two schedulers on the same nodes "
                "can give one chip to two pods.",
                f"kubectl -n {namespace} scale deployment {name} --replicas 0",
            )
    pods_of = defaultdict(list)
    for pod in survey.pods:
        if pod.shape.resource:  # the kubelet picks a static vNPU, under any scheduler
            pods_of[pod.scheduler].append(f"{pod.namespace}/{pod.name}")
    if not survey.scheduler_names and len(pods_of) > 1:
        yield Finding(
            Status.WARNING,
            f"NPU pods name several schedulers: {_some(pods_of)}.",
            "List them all in schedulerNames, and let no other scheduler serve those names.",
        )
    for name in sorted(pods_of.keys() - survey.scheduler_names) if survey.scheduler_names else ():
        yield Finding(
            Status.ERROR,
            f"NPU pods name {name}, which npusched does not serve: {_some(pods_of[name])}.",
            f"Give them schedulerName {min(survey.scheduler_names)}, or stop that scheduler and "
            f"add {name} to schedulerNames.",
        )


def default_queue(survey: Survey) -> Iterator[Finding]:
    if not survey.has_queue_kind:
        yield Finding(Status.OK, "Volcano's Queue kind is not installed, so none is needed.")
    elif survey.queues is None:
        yield _UNREAD
    elif "default" not in survey.queues:
        yield Finding(
            Status.ERROR,
            "There is no Queue `default`. Ascend Operator fails the jobs that name it.",
            "Install or upgrade the chart, which creates it.",
        )


def _flag(program: Program, name: str) -> str | None:
    """As Go reads it: the last one counts, and a bare flag means true."""
    given = re.findall(rf"(?<!\S)--?{name}(?:=(\S+)| +([0-9]+)|(?![\w=]))", program.command)
    return (given[-1][0] or given[-1][1] or "true").strip("\"';").lower() if given else None


def device_plugin(survey: Survey) -> Iterator[Finding]:
    plugins = [
        program
        for program in survey.daemon_sets or ()
        if re.search("ascend.*device-?plugin", f"{program.key} {program.image}", re.IGNORECASE)
    ]
    if survey.daemon_sets is None:
        yield _UNREAD
    elif not plugins:
        yield Finding(
            Status.WARNING,
            "No DaemonSet runs Huawei's device plugin, so its flags were not checked.",
            "Install it, or make sure that it runs with -volcanoType=true.",
        )
    for plugin in plugins:
        namespace = plugin.key.partition("/")[0]
        if _flag(plugin, "volcanoType") not in ("true", "t", "1"):
            yield Finding(
                Status.ERROR,
                f"{plugin.key} runs without -volcanoType=true, so it ignores our choice of chips.",
                "Add that flag, or install Huawei's manifest whose name ends in -volcano.yaml.",
            )
        if _flag(plugin, "shareDevCount") not in (None, "1") and not _flag(
            plugin, "softShareDevConfigDir"
        ):
            yield Finding(
                Status.WARNING,
                f"{plugin.key} advertises each chip several times, without soft sharing.",
                "Remove -shareDevCount, or set it to 100 together with -softShareDevConfigDir.",
            )
        if namespace != "kube-system":
            yield Finding(
                Status.WARNING,
                f"{plugin.key} runs outside kube-system, where our admission policy denies it.",
                f"Make sure that admissionPolicy.trustedUsers lists "
                f"system:serviceaccount:{namespace}:{plugin.account}.",
            )


def health(survey: Survey) -> Iterator[Finding]:
    if not survey.has_inventory:
        yield _UNREAD
    elif not survey.health:
        fix = "Install Huawei's driver and device plugin, and label the nodes for it."
        yield Finding(Status.ERROR, "No node advertises NPUs.", fix)
    nodes_with = defaultdict(list)
    for node, known in survey.health.items():
        if known.problem:
            nodes_with[known.problem.replace(f"info-{node}", "info-<node>")].append(node)
    for problem, nodes in nodes_with.items():
        yield Finding(
            Status.ERROR,
            f"No pod can start on {_some(nodes)}: {problem}.",
            "Read the log of the component that writes this report, and restart it.",
        )
    if survey.switch_problem:
        fix = "Correct it; jobs with tor-affinity wait until then."
        yield Finding(Status.ERROR, f"{survey.switch_problem}.", fix)


def hardware(survey: Survey) -> Iterator[Finding]:
    if not survey.has_inventory:
        yield _UNREAD
    nodes_of = defaultdict(list)
    for node, kind in survey.guessed.items():
        nodes_of[kind].append(node)
    for kind, nodes in nodes_of.items():
        yield Finding(
            Status.WARNING,
            f"The kind of {_some(nodes)} is a guess, {kind}: its labels and chips do not tell.",
            "Set the node label accelerator-type; docs/placement.md lists its values.",
        )


def sharing(survey: Survey) -> Iterator[Finding]:
    if not survey.has_inventory:
        yield _UNREAD
    for problem, fix in survey.sharing:
        yield Finding(Status.WARNING, problem, fix)


def jobs(survey: Survey) -> Iterator[Finding]:
    if not survey.has_inventory:
        yield _UNREAD
    names_with = defaultdict(list)
    for name, problem in survey.complaints:
        names_with[problem].append(name)
    for each in survey.set_aside:
        names_with[each.reason].append(f"{each.ref.kind} {each.namespace}/{each.ref.name}")
    for problem, names in names_with.items():
        fix = "Change the job's file; docs/jobs.md lists what npusched honours."
        yield Finding(Status.WARNING, f"{_some(names)}: {problem.rstrip('.')}.", fix)


# Each check by name, with what to say when it finds nothing.
CHECKS: dict[str, tuple[Callable[[Survey], Iterator[Finding]], str]] = {
    "kubernetes": (kubernetes, "Its release has no known problem."),
    "access": (access, "You may read everything that the checks need."),
    "daemons": (daemons, "The chart's pods are ready."),
    "settings": (settings, "Both daemons follow their file."),
    "rights": (rights, "The daemons and kube-scheduler have every right that they need."),
    "schedulers": (schedulers, "No other scheduler places NPU pods."),
    "queue": (default_queue, "The Queue `default` exists."),
    "device-plugin": (device_plugin, "It runs with the right flags."),
    "health": (health, "Every NPU node has readable, fresh health data."),
    "hardware": (hardware, "Every NPU node's labels tell its kind."),
    "sharing": (sharing, "Every pool has nodes, no booking is at risk, and nothing is paused."),
    "jobs": (jobs, "Every label and annotation of today's NPU jobs is honoured."),
}


def examine(survey: Survey) -> list[tuple[str, Finding]]:
    return [
        (name, finding)
        for name, (check, fine) in CHECKS.items()
        for finding in list(check(survey)) or [Finding(Status.OK, fine)]
    ]
