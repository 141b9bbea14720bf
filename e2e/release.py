"""Installs the chart with Helm, and plays the kubelet for the pods that it describes."""

import os
import re
import signal
import ssl
import time
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import yaml

from npu_sandbox.client import Client, path_of
from npu_sandbox.kubeconfig import Endpoint
from npu_sandbox.processes import free_port
from npu_sandbox.product import NPUSCHED

CHART = Path(__file__).parents[1] / "charts" / "npusched"
NAME = NAMESPACE = "npusched"


class Release:
    def __init__(self, cluster, folder):
        self._cluster, self._folder = cluster, folder
        self._started = []
        self.clients = {}  # by container: makes a client of its port, given a bearer token or None

    def install(self, values=None):
        self._helm("install", values, "--create-namespace")

    def upgrade(self, values=None):
        self._helm("upgrade", values)

    def uninstall(self):
        for program in self._started:
            if program.running:  # killing what runs a container would leave its daemon behind
                self.stop(program)
        self._cluster.tool("helm", "uninstall", NAME, "-n", NAMESPACE, "--ignore-not-found")

    def find(self, api_version, kind, name):
        return self._cluster.api.find(path_of(api_version, kind, NAMESPACE, f"{NAME}-{name}"))

    def template(self, component):
        return self.find("apps/v1", "Deployment", component)["spec"]["template"]

    def run(self, image=None):
        """Start one pod of each Deployment, and wait for the chart's own readiness probes.

        Only ports, addresses and mount points differ from a real pod, and the ServiceAccount's
        token arrives in a kubeconfig. With an `image`, our daemons run in containers of it.
        """
        pods = [
            _Pod(self._cluster, self._folder, self.template(component), self.clients)
            for component in ("scheduler", "operator")
        ]
        started = self._started = [process for pod in pods for process in pod.start(image)]
        for process in started:
            process.wait_ready(30)
        return started

    def stop(self, program):
        """SIGTERM, as from the kubelet: to the daemon itself, not to what runs its container."""
        pid = program.pid
        while children := _children(pid):
            pid = children[0]
        os.kill(pid, signal.SIGTERM)
        deadline = time.monotonic() + 15
        while program.running and time.monotonic() < deadline:
            time.sleep(0.05)
        return program.stop()

    def _helm(self, verb, values, *options):
        file = self._folder / "values.yaml"
        file.write_text(yaml.safe_dump(values or {}))
        self._cluster.tool("helm", verb, NAME, CHART, "-n", NAMESPACE, "-f", file, *options)


def _children(pid):
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):  # it has just ended
            if int(stat.read_text().rpartition(")")[2].split()[1]) == pid:
                found.append(int(stat.parent.name))
    return found


class _Pod:
    def __init__(self, cluster, folder, template, clients):
        self._cluster, self._spec, self._clients = cluster, template["spec"], clients
        account = self._spec["serviceAccountName"]
        self._kubeconfig = str(cluster.plane.service_account_kubeconfig(NAMESPACE, account))
        self._folder = folder / account
        self._ports = {port: free_port() for port in ("8080", "8888", "10259")}

    def start(self, image):
        for volume in self._spec["volumes"]:
            self._fill(volume)
        return [
            self._start_in(image, each) if image and "command" not in each else self._start(each)
            for each in self._spec["containers"]
        ]

    def _fill(self, volume):
        folder = self._folder / volume["name"]
        folder.mkdir(parents=True, exist_ok=True)
        if "configMap" not in volume:
            return
        path = path_of("v1", "ConfigMap", NAMESPACE, volume["configMap"]["name"])
        for name, text in self._cluster.api.get(path)["data"].items():
            if name == "kube-scheduler.yaml":
                config = yaml.safe_load(self._local(text))
                config["clientConnection"]["kubeconfig"] = self._kubeconfig
                text = yaml.safe_dump(config)
            (folder / name).write_text(text)

    def _local(self, text, mounts=()):
        text = re.sub(r"(?<=[:=])(8080|8888|10259)\b", lambda m: str(self._ports[m[0]]), text)
        for mount in mounts:
            text = text.replace(f"={mount['mountPath']}", f"=\0/{mount['name']}")
        return text.replace("\0", str(self._folder)).replace("0.0.0.0", "127.0.0.1")

    def _start(self, container):
        def local(words):
            return [self._local(word, container["volumeMounts"]) for word in words]

        sandbox = self._cluster.sandbox
        variables = local(f"{each['name']}={each['value']}" for each in container.get("env", ()))
        if inherited := os.environ.get("PYTHONPATH"):  # it may say which checkout is under test
            variables = [v + f":{inherited}" * v.startswith("PYTHONPATH=") for v in variables]
        if "command" in container:
            program = [sandbox.binaries.path(*container["command"])]
            flags = ["--authentication-kubeconfig", "--authorization-kubeconfig"]
        else:
            program, flags = NPUSCHED, ["--kubeconfig"]
        command = ["env", *variables, *program, *local(container["args"])]
        command += [f"{flag}={self._kubeconfig}" for flag in flags]
        return self._launch(container, command)

    def _start_in(self, image, container):
        """With the pod's user, mounts and confinement, and a mounted token."""
        plane, secret = self._cluster.plane, self._folder / "serviceaccount"
        secret.mkdir(exist_ok=True)
        [user] = yaml.safe_load(Path(self._kubeconfig).read_text())["users"]
        (secret / "token").write_text(user["user"]["token"])
        (secret / "ca.crt").write_bytes(plane.certificate.read_bytes())
        (self._folder / "tmp").chmod(0o777)
        mounts = [
            (self._folder / each["name"], each["mountPath"], each.get("readOnly"))
            for each in container["volumeMounts"]
        ]
        # Images link /var/run to /run, and buildah does not follow that link.
        mounts.append((secret, "/run/secrets/kubernetes.io/serviceaccount", True))
        variables = {each["name"]: each["value"] for each in container.get("env", ())}
        variables |= {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": plane.port}
        security = self._spec["securityContext"] | container["securityContext"]
        arguments = [self._local(word) for word in container["args"]]
        return self._launch(container, image.command(arguments, variables, mounts, security))

    def _launch(self, container, command):
        name = f"chart-{container['name']}"
        process = self._cluster.sandbox.processes.define(name, command, self._probe(container))
        process.start(wait=False)
        return process

    def _probe(self, container):
        ports = {
            each["name"]: self._ports[str(each["containerPort"])] for each in container["ports"]
        }
        # Like the kubelet, accept kube-scheduler's self-signed certificate.
        tls = ssl.create_default_context()
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE

        def client(probe, token=None):
            url = f"{probe['scheme'].lower()}://127.0.0.1:{ports[probe['port']]}"
            headers = {"Authorization": f"Bearer {token}"} if token else {}
            return Client(replace(Endpoint(url, tls), headers=headers), timeout=10)

        probes = [container[kind]["httpGet"] for kind in ("livenessProbe", "readinessProbe")]
        self._clients[container["name"]] = partial(client, probes[0])
        return lambda: all(client(probe).get(probe["path"]) for probe in probes)
