"""Reads what the checks need. A part that the user may not read is noted, and the rest goes on."""

import asyncio
from collections.abc import Awaitable, Iterator
from dataclasses import dataclass, field
from typing import TypeVar

import yaml

from npu_cli.doctor.sharing import sharing_problems
from npu_cluster.cache.cluster import ClusterCache
from npu_cluster.decode.objects import dig, key_of
from npu_cluster.decode.shapes import uses_npus
from npu_cluster.kube.api import CONFIG_MAPS, Api, ApiError, Json, Resource
from npu_cluster.kube.watch import SetAside
from npu_cluster.rights import Access, Account, is_allowed, needs
from npu_cluster.settings import Settings
from npu_cluster.store.settings import NAME as SETTINGS
from npu_cluster.store.settings import PublishedSettings, read_published_settings
from npu_core.health import Health
from npu_core.placement.hardware.selection import build_of, is_guessed, own_kind
from npu_core.workloads import Pod

T = TypeVar("T")

_DEPLOYMENTS = Resource("apps/v1", "deployments")
_DAEMON_SETS = Resource("apps/v1", "daemonsets")
_QUEUES = Resource("scheduling.volcano.sh/v1beta1", "queues")
_ACCOUNTS = Resource("v1", "serviceaccounts")
_OURS = "app.kubernetes.io/name=npusched"
_COMPONENT = "app.kubernetes.io/component"


@dataclass(frozen=True)
class Program:
    """A container of a Deployment or DaemonSet."""

    key: str  # namespace/name of its workload
    image: str
    command: str  # with its arguments, and any shell script around them
    account: str = "default"
    wanted: int = 1
    ready: int = 1
    component: str | None = None  # `scheduler` or `operator`, if it is ours


@dataclass
class Survey:
    """None stands for something that could not be read."""

    settings: Settings
    version: str
    refusals: list[str] = field(default_factory=list)  # of reads that the user asked for
    scheduler_names: frozenset[str] = frozenset()
    deployments: list[Program] | None = None
    daemon_sets: list[Program] | None = None
    missing_rights: dict[str, list[Access]] | None = None  # by service account
    has_queue_kind: bool = False
    queues: set[str] | None = None
    has_inventory: bool = False  # whether everything below is complete
    health: dict[str, Health] = field(default_factory=dict)  # of NPU nodes
    guessed: dict[str, str] = field(default_factory=dict)  # node -> the kind that it is taken for
    switch_problem: str | None = None
    pods: list[Pod] = field(default_factory=list)  # those that use NPUs and have not finished
    complaints: list[tuple[str, str]] = field(default_factory=list)  # on their jobs, by name
    set_aside: list[SetAside] = field(default_factory=list)
    published: dict[str, PublishedSettings] = field(default_factory=dict)  # by daemon
    overridden: list[str] = field(default_factory=list)  # settings that overrule a Queue object
    sharing: list[tuple[str, str]] = field(default_factory=list)  # problems, each with its fix


async def take_survey(api: Api, settings: Settings) -> Survey:
    survey = Survey(settings, (await api.request("GET", "/version"))["gitVersion"])

    async def read(answer: Awaitable[T]) -> T | None:
        try:
            return await answer
        except ApiError as error:
            if error.status != 403:
                raise
            survey.refusals.append(str(error))
            return None

    cache = ClusterCache(api, settings)
    listed = await asyncio.gather(*(read(watch.relist()) for watch in cache.watches))
    if None not in listed:
        _note_inventory(survey, cache)
    survey.refusals += [watch.unreadable for watch in cache.watches if watch.unreadable]
    survey.deployments = await read(_programs(api, _DEPLOYMENTS))
    survey.daemon_sets = await read(_programs(api, _DAEMON_SETS))
    in_force = (each.settings for each in survey.published.values())
    checks = any(dig(given, "nodeCheck", "template") for given in in_force)
    survey.missing_rights = await read(_missing_rights(api, settings.namespace, checks))
    installed = await read(_installed_names(api, settings.namespace))
    survey.scheduler_names = settings.scheduler_names or installed or frozenset()
    try:
        queues = await read(api.list(_QUEUES))
    except ApiError as error:
        if error.status != 404:
            raise
    else:
        survey.has_queue_kind = True
        survey.queues = None if queues is None else {q["metadata"]["name"] for q in queues}
    return survey


def _note_inventory(survey: Survey, cache: ClusterCache) -> None:
    machines, gangs = cache.inventory.machines, cache.gangs
    survey.has_inventory = True
    survey.health = {name: cache.health(name) for name, m in machines.items() if m.advertises}
    kinds = survey.settings.policy().profiles
    for name, node in cache.nodes().items():
        if is_guessed(build := build_of(node), kinds) and (kind := own_kind(build, kinds)):
            survey.guessed[name] = kind.name
    survey.published = read_published_settings(cache.published.config_maps.get(SETTINGS))
    for ref, fields in cache.queues.overridden():
        survey.overridden += (f"queues.{ref.name}.{each}" for each in fields)
    survey.sharing = list(sharing_problems(cache))
    survey.switch_problem = cache.inventory.switch_problem or None
    survey.pods = [p for p in gangs.pods.values() if uses_npus(p.shape) and not p.finished]
    for gang in (gangs[key] for key in sorted({gangs.gang_id_of[pod.uid] for pod in survey.pods})):
        cautions = (each.message for each in cache.workloads.control(gang).warnings())
        said = (gang.problem, *gang.options.warnings, *cautions, *(p.problem for p in gang.pods))
        survey.complaints += [(f"{gang.namespace}/{gang.name}", text) for text in said if text]
    survey.set_aside = [each for watch in cache.watches for each in watch.set_aside.values()]


async def _programs(api: Api, resource: Resource) -> list[Program]:
    return [program for item in await api.list(resource) for program in read_programs(item)]


def read_programs(item: Json) -> Iterator[Program]:
    pod, labels = item["spec"]["template"]["spec"], item["metadata"].get("labels") or {}
    ours = labels.get("app.kubernetes.io/name") == "npusched"
    for container in pod["containers"]:
        yield Program(
            key=key_of(item),
            image=container.get("image", ""),
            command=" ".join([*container.get("command", ()), *container.get("args", ())]),
            account=pod.get("serviceAccountName", "default"),
            wanted=item["spec"].get("replicas", 1),
            ready=dig(item, "status", "readyReplicas") or 0,
            component=labels.get(_COMPONENT) if ours else None,
        )


async def _missing_rights(api: Api, home: str, checks_nodes: bool) -> dict[str, list[Access]]:
    missing = {}
    account: Account
    daemons = f"{_OURS},{_COMPONENT} in (scheduler,operator)"
    for item in await api.list(_ACCOUNTS, home, labelSelector=daemons):
        name, account = item["metadata"]["name"], item["metadata"]["labels"].get(_COMPONENT)
        wanted = list(needs(account, home, name, checks_nodes))
        answers = await asyncio.gather(*(is_allowed(api, home, name, each) for each in wanted))
        missing[name] = [each for each, allowed in zip(wanted, answers, strict=True) if not allowed]
    return missing


async def _installed_names(api: Api, home: str) -> frozenset[str]:
    """The scheduler names that the chart has given the daemons."""
    for item in await api.list(CONFIG_MAPS, home, labelSelector=f"{_OURS},{_COMPONENT}=config"):
        settings = yaml.safe_load(dig(item, "data", "settings.yaml") or "")
        return frozenset(dig(settings, "schedulerNames") or ())
    return frozenset()
