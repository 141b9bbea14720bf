"""The commands that start the two daemons, and the one that points kube-scheduler at them."""

import asyncio
import gc
import ipaddress
import re
import socket
import sys
from collections.abc import Coroutine
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import urlsplit

import typer

from npu_cli.common import Config, Kubeconfig, fail, run, settings_from
from npu_cli.logs import log_as_json

if TYPE_CHECKING:
    from npu_cluster.settings.in_force import SettingsInForce


class Level(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"


Listen = Annotated[str, typer.Option(metavar="HOST:PORT", help="The address to serve on.")]
LogLevel = Annotated[Level, typer.Option(case_sensitive=False, help="How much to log.")]
LeaderElect = Annotated[bool, typer.Option(help="Work only while holding a Lease.")]
MetricsAuth = Annotated[
    bool | None,
    typer.Option(
        help="Serve /metrics only to bearer tokens whose user may get it.",
        show_default="on, unless only loopback is served",
    ),
]
TlsCert = Annotated[Path | None, typer.Option(metavar="FILE", help="Own certificate, in PEM.")]
TlsKey = Annotated[Path | None, typer.Option(metavar="FILE", help="Its key.")]


def extender(
    listen: Listen = "127.0.0.1:8888",
    kubeconfig: Kubeconfig = None,
    config: Config = None,
    tls_cert: TlsCert = None,
    tls_key: TlsKey = None,
    tls_client_ca: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The CA of kube-scheduler's certificate.")
    ] = None,
    insecure: Annotated[
        bool, typer.Option("--insecure", help="Serve a non-loopback address without mutual TLS.")
    ] = False,
    probes_listen: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="Also serve only the probes and /metrics here."),
    ] = None,
    scheduler_lease: Annotated[
        str | None,
        typer.Option(
            metavar="NAMESPACE/NAME", help="Place pods only while our kube-scheduler holds this."
        ),
    ] = None,
    scheduler_host: Annotated[
        str | None, typer.Option(help="That kube-scheduler's host name. Defaults to our own.")
    ] = None,
    metrics_auth: MetricsAuth = None,
    log_level: LogLevel = Level.INFO,
) -> None:
    """Answer kube-scheduler's filter, prioritize and bind calls."""
    from npu_extender import main
    from npu_extender.http.server import MutualTls

    address, settings = _address(listen), _in_force(config)
    tls = (
        MutualTls(tls_cert, tls_key, tls_client_ca)
        if tls_cert and tls_key and tls_client_ca
        else None
    )
    if not tls and (tls_cert or tls_key or tls_client_ca):
        fail("mutual TLS needs all of --tls-cert, --tls-key and --tls-client-ca.")
    if not (tls or insecure or _is_loopback(address[0])):
        fail(
            f"--listen {listen} is not loopback, and whoever reaches /bind can place pods. "
            "Pass --tls-cert, --tls-key and --tls-client-ca, or accept the risk with --insecure."
        )
    lease = None
    if scheduler_lease:
        lease = main.SchedulerLease(
            *_lease(scheduler_lease), scheduler_host or socket.gethostname()
        )
    probes = _address(probes_listen) if probes_listen else None
    guarded = _guards_metrics(metrics_auth, address, probes)
    daemon = main.run(
        settings, kubeconfig, address, tls=tls, lease=lease, probes=probes, metrics_auth=guarded
    )
    _serve(daemon, config, settings, log_level)


def operator(
    listen: Listen = "127.0.0.1:8889",
    kubeconfig: Kubeconfig = None,
    config: Config = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Log what would be done, and change nothing.")
    ] = False,
    leader_elect: LeaderElect = True,
    metrics_auth: MetricsAuth = None,
    log_level: LogLevel = Level.INFO,
    liveness: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Also serve kopf's /healthz there.")
    ] = None,
) -> None:
    """Restart jobs after faults, carry out evictions and drains, and publish why."""
    address, settings = _address(listen), _in_force(config)
    from npu_operator import main

    probe = _address(liveness) if liveness else None
    _serve(
        main.run(
            settings,
            kubeconfig,
            address,
            dry_run=dry_run,
            leader_elect=leader_elect,
            metrics_auth=_guards_metrics(metrics_auth, address),
            liveness=probe,
        ),
        config,
        settings,
        log_level,
    )


def scheduler_config(
    extender_url: Annotated[str, typer.Option(metavar="URL", help="Where the extender listens.")],
    scheduler_name: Annotated[
        list[str] | None,
        typer.Option(help="A schedulerName to serve; repeatable. Defaults to npu-scheduler."),
    ] = None,
    kubeconfig: Annotated[
        str | None, typer.Option(metavar="FILE", help="Copied into clientConnection.")
    ] = None,
    config: Config = None,
    leader_elect: LeaderElect = True,
    lease: Annotated[
        str, typer.Option(metavar="NAMESPACE/NAME", help="kube-scheduler's Lease.")
    ] = "kube-system/npusched-scheduler",
    tls_cert: TlsCert = None,
    tls_key: TlsKey = None,
    tls_ca: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The CA of the extender's certificate.")
    ] = None,
    snippet: Annotated[
        bool, typer.Option("--snippet", help="Print only what to add to an existing scheduler.")
    ] = False,
) -> None:
    """Print the KubeSchedulerConfiguration that calls the extender."""
    import yaml

    from npu_extender import scheduler_config as printed

    settings, url = settings_from(config), extender_url.strip()
    if not re.fullmatch(r"https?://[^/\s]+(/\S*)?", url):
        fail(f"--extender-url {url!r} is not a URL. Write it like http://127.0.0.1:8888.")
    files = {"certFile": tls_cert, "keyFile": tls_key, "caFile": tls_ca}
    tls = {key: str(path) for key, path in files.items() if path}
    if len(tls) != (len(files) if urlsplit(url).scheme == "https" else 0):
        fail("an https --extender-url goes with all of --tls-cert, --tls-key and --tls-ca.")
    entry = printed.extender_entry(settings, url, tls)
    names = scheduler_name or sorted(settings.scheduler_names) or ["npu-scheduler"]
    document = printed.scheduler_config(
        entry, list(dict.fromkeys(names)), kubeconfig, _lease(lease) if leader_elect else None
    )
    document = printed.snippet(settings, entry) if snippet else document
    typer.echo(yaml.safe_dump(document, sort_keys=False), nl=False)


def _in_force(config: Path | None) -> "SettingsInForce":
    from npu_cluster.settings import SettingsError, read_settings
    from npu_cluster.settings.in_force import SettingsInForce

    try:
        return SettingsInForce(read_settings(config), str(config))
    except SettingsError as error:
        fail(str(error))


def _serve(
    daemon: Coroutine[Any, Any, None],
    config: Path | None,
    settings: "SettingsInForce",
    level: Level,
) -> None:
    import uvloop

    from npu_cluster.live_settings import follow_file

    async def work() -> None:
        following = asyncio.create_task(follow_file(config, settings))
        try:
            await daemon
        finally:
            following.cancel()

    log_as_json(level)
    gc.freeze()  # what has been imported stays, and need not be searched for garbage
    # While a cycle runs in its thread, the event loop waits this long for each of its turns.
    sys.setswitchinterval(0.001)
    run(work(), uvloop.new_event_loop)


def _address(text: str) -> tuple[str, int]:
    match = re.fullmatch(r"(.*):([0-9]{1,5})", text.strip())
    if not match or int(match[2]) > 65535:
        fail(f"{text!r} is not an address. Write HOST:PORT, like 127.0.0.1:8888.")
    return match[1].strip("[]") or "0.0.0.0", int(match[2])


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _guards_metrics(asked: bool | None, *addresses: tuple[str, int] | None) -> bool:
    exposed = any(address and not _is_loopback(address[0]) for address in addresses)
    return exposed if asked is None else asked


def _lease(text: str) -> tuple[str, str]:
    namespace, _, name = text.partition("/")
    if not (namespace and name):
        fail(f"{text!r} does not name a Lease. Write NAMESPACE/NAME.")
    return namespace, name


def register(app: typer.Typer) -> None:
    app.command(rich_help_panel="Run")(extender)
    app.command(rich_help_panel="Run")(operator)
    app.command(rich_help_panel="Run")(scheduler_config)
