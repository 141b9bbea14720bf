"""A sandbox that outlives the command that started it.

A supervisor process owns the sandbox and holds a file lock. The lock, not a recorded process
id, says whether it is up, so `down` never signals a stranger that inherited the id.
"""

import contextlib
import dataclasses
import fcntl
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import orjson

from npu_sandbox.binaries import cache_dir
from npu_sandbox.client import Json
from npu_sandbox.control import AgentControl
from npu_sandbox.errors import SandboxError
from npu_sandbox.hardware import HARDWARE
from npu_sandbox.peers import catalog
from npu_sandbox.processes import exit_on_signals
from npu_sandbox.product import Setup
from npu_sandbox.real import daemonsets
from npu_sandbox.real.control import NodeControl
from npu_sandbox.real.sandbox import RealSandbox
from npu_sandbox.sandbox import Sandbox


@dataclass(frozen=True)
class Request:
    nodes: list[tuple[str, int]]
    super_pod_size: int
    settings: Json
    scheduler_names: list[str]
    kubernetes: str | None = None
    prometheus: bool = False
    standins: bool = False
    peers: list[str] | None = None
    real: bool = False


def home() -> Path:
    return Path(os.environ.get("NPUSCHED_SANDBOX_DIR") or cache_dir()).absolute() / "sandbox"


def _is_up() -> bool:
    with contextlib.suppress(FileNotFoundError), home().with_suffix(".lock").open() as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def _state() -> Json:
    if not _is_up():
        raise SandboxError("no sandbox is running; start one with `npusched sandbox up`")
    return dict(orjson.loads((home() / "state.json").read_bytes()))


def nodes() -> AgentControl | NodeControl:
    state = _state()
    if folder := state.get("real_nodes"):
        return NodeControl(Path(folder))
    if not (url := state.get("agent")):
        raise SandboxError("the sandbox is still starting")
    return AgentControl(url)


def up(request: Request, progress: Callable[[str], None]) -> Json:
    """Returns the addresses and paths of the running sandbox."""
    command = [sys.executable, "-m", __name__, orjson.dumps(dataclasses.asdict(request)).decode()]
    child = subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )
    assert child.stdout
    complaint = []
    try:
        for line in child.stdout:
            if line == "ready\n":
                return _state()
            if line.startswith("step "):
                progress(line.removeprefix("step ").strip())
            else:
                complaint.append(line)
        raise SandboxError("".join(complaint).strip() or "the sandbox stopped while starting")
    except BaseException:
        child.terminate()
        child.wait()
        raise


def down() -> bool:
    """Returns whether a sandbox was running."""
    if not _is_up():
        return False
    os.kill(_state()["pid"], signal.SIGTERM)
    deadline = time.monotonic() + 60
    while _is_up():
        if time.monotonic() > deadline:
            raise SandboxError(f"the sandbox did not stop; its logs are in {home() / 'logs'}")
        time.sleep(0.05)
    return True


def _save(**state: object) -> None:
    draft = home() / "state.new"
    draft.write_bytes(orjson.dumps({"pid": os.getpid(), **state}, default=str))
    draft.replace(home() / "state.json")


def _add_nodes(sandbox: Sandbox | RealSandbox, request: Request) -> Json:
    """Returns what `nodes` needs in order to reach them."""
    if isinstance(sandbox, RealSandbox):
        print("step Starting real nodes and Huawei's device plugin", flush=True)
        for hardware, number in request.nodes:
            sandbox.nodes.add(number, hardware, request.super_pod_size)
        if daemonsets.folder_of(daemonsets.EXPORTER):
            print(f"step Starting {daemonsets.EXPORTER}", flush=True)
            sandbox.nodes.run_daemonset(daemonsets.EXPORTER)
        return {"real_nodes": sandbox.nodes.folder}
    print("step Adding simulated nodes", flush=True)
    count = super_pods = 0
    for hardware, number in request.nodes:
        size = request.super_pod_size if HARDWARE[hardware].super_pod else None
        options: Json = {"super_pod": super_pods} if size else {}
        sandbox.nodes.add(number, hardware, "node-", count, size, **options)
        count += number
        super_pods += -(-number // size) if size else 0
    return {"agent": sandbox.nodes.url}


def _furnish(sandbox: Sandbox | RealSandbox, request: Request) -> None:
    node_control = _add_nodes(sandbox, request)
    # As in the chart, the daemons are told the names that kube-scheduler answers to.
    settings, prometheus = {"schedulerNames": request.scheduler_names, **request.settings}, None
    if request.standins or request.peers:
        peers = request.peers or catalog.found()
        if catalog.HUAWEI_SCHEDULER in peers:
            raise SandboxError(f"{catalog.HUAWEI_SCHEDULER} cannot run beside npusched")
        print(f"step Starting {', '.join([*peers, 'the stand-ins'])}", flush=True)
        sandbox.start_controllers(peers)
    if request.prometheus and isinstance(sandbox, Sandbox):
        print("step Starting Prometheus", flush=True)
        prometheus = sandbox.start_prometheus()
        settings["metrics"] = {"prometheusUrl": prometheus, **(settings.get("metrics") or {})}
    print("step Starting the extender, the operator and kube-scheduler", flush=True)
    sandbox.product.run(Setup(settings, request.scheduler_names))
    _save(
        **node_control,
        kubeconfig=sandbox.kubeconfig,
        bin=sandbox.binaries.path("kubectl").parent,
        logs=sandbox.processes.logs,
        urls=sandbox.product.urls | ({"prometheus": prometheus} if prometheus else {}),
    )


def _supervise(request: Request) -> None:
    exit_on_signals()
    home().parent.mkdir(parents=True, exist_ok=True)
    lock = os.open(home().with_suffix(".lock"), os.O_CREAT | os.O_WRONLY, 0o600)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)  # held until we exit
    except BlockingIOError:
        raise SandboxError("a sandbox is already up; run `npusched sandbox down`") from None
    if home().exists():
        if not (home() / "state.json").exists():
            raise SandboxError(f"{home()} is not ours; move it or set NPUSCHED_SANDBOX_DIR")
        shutil.rmtree(home())
    home().mkdir(mode=0o700)
    _save()
    print("step Starting the control plane (the first run downloads it)", flush=True)
    try:
        kind = RealSandbox if request.real else Sandbox
        with kind(home(), request.kubernetes) as sandbox:
            _furnish(sandbox, request)
            print("ready", flush=True)
            while True:
                signal.pause()
    finally:
        for data in ("etcd", "prometheus"):
            shutil.rmtree(home() / data, ignore_errors=True)


if __name__ == "__main__":
    try:
        _supervise(Request(**orjson.loads(sys.argv[1])))
    except SandboxError as error:
        sys.exit(str(error))
