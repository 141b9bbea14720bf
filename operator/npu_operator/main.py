"""The operator's entry point."""

import logging

import kopf

from npu_cluster.kube.api import connect
from npu_cluster.kube.probes import probe_routes, serve
from npu_cluster.kube.reviews import MetricsReaders
from npu_cluster.settings.in_force import SettingsInForce
from npu_operator import handlers
from npu_operator.leader import Operator
from npu_operator.publishing.publisher import FAULTS_NAMESPACE, RECORDS_NAMESPACE


async def run(
    in_force: SettingsInForce,
    kubeconfig: str | None,
    listen: tuple[str, int],
    *,
    dry_run: bool,
    leader_elect: bool,
    metrics_auth: bool,
    liveness: tuple[str, int] | None = None,
) -> None:
    """Returns after SIGTERM or SIGINT, which kopf handles."""
    logging.getLogger("kopf").setLevel(logging.WARNING)  # it narrates every handler call
    settings = in_force.settings
    async with connect(kubeconfig) as api:
        operator = Operator(api, in_force, dry_run=dry_run, leader_elect=leader_elect)
        memo = handlers.Memo(api, operator)
        readers = MetricsReaders(api) if metrics_auth else None
        routes = probe_routes(operator.not_ready_reason, operator.registry, readers)
        async with serve(routes, listen):
            await kopf.operator(
                registry=handlers.registry,
                settings=handlers.kopf_settings(settings.watch_timeout_seconds),
                standalone=True,
                namespaces=(FAULTS_NAMESPACE, RECORDS_NAMESPACE, settings.namespace),
                liveness_endpoint=liveness and _url(*liveness),
                stop_flag=memo.stop,
                memo=memo,
            )
        for task in memo.tasks:
            if task.done() and not task.cancelled():
                task.result()  # an operator that crashed must not look like a clean exit


def _url(host: str, port: int) -> str:
    return f"http://{f'[{host}]' if ':' in host else host}:{port}/healthz"
