"""Installs the chart on real nodes, whose kubelets run its pods from the images that we build."""

import yaml

from e2e.real import images
from e2e.release import NAME, NAMESPACE
from npu_sandbox.client import path_of
from npu_sandbox.layout import is_running

COMPONENTS = ("scheduler", "operator")
# Quarantine is off, since the tests of a module share their nodes and break the same chips.
BASE_SETTINGS = {"quarantine": {"chipFaults": 0, "nodeFaults": 0, "nodeCrashes": 0}}
PREVIOUS_SETTINGS = {"quarantine": {"chipFaults": 0, "nodeCrashes": 0}}  # it knew no others
_ROLLOUT_SECONDS = 240


class Chart:
    """The one release of a `RealCluster`. `images.missing()` says whether it can be built.

    `settings` is the daemons' settings file, and `values` are the chart's other values.
    `image` is the `images.Image` that the release runs.
    """

    def __init__(self, cluster, settings=None, values=None):
        self._cluster = cluster
        self._values = {"settings": BASE_SETTINGS | (settings or {}), **(values or {})}
        self._loaded = {}
        self.image = None

    def load(self, commit=None):
        """Build the release's images and put them on the nodes. Returns npusched's."""
        if commit not in self._loaded:
            image = self._loaded[commit] = images.npusched(commit)
            for each in (images.kube_scheduler(), image):
                self._cluster.nodes.load_image(each.archive)
        return self._loaded[commit]

    def install(self, commit=None):
        """Install the chart and the image of a commit, or else of the working tree."""
        self._roll_out(commit, "install", "--create-namespace")

    def upgrade(self, commit=None):
        self._roll_out(commit, "upgrade")

    def uninstall(self):
        """Remove the release, if there is one, and wait until its pods have gone."""
        self._cluster.tool("helm", "uninstall", NAME, "-n", NAMESPACE, "--ignore-not-found")
        self._cluster.wait(lambda: not self.pods(), "the chart's pods to go", _ROLLOUT_SECONDS)

    def wait_ready(self):
        """Wait until all pods are current and ready, and each component has a leader."""
        for component in COMPONENTS:
            what = f"the {component}'s pods to be ready, and one of them to lead"
            self._cluster.wait(lambda each=component: self._is_ready(each), what, _ROLLOUT_SECONDS)

    def pods(self, component=None):
        selector = f"app.kubernetes.io/instance={NAME}"
        selector += f",app.kubernetes.io/component={component}" if component else ""
        return self._cluster.api.items(path_of("v1", "Pod", NAMESPACE), labelSelector=selector)

    def leader(self, component):
        """The running pod that holds the component's Lease, or None."""
        path = path_of("coordination.k8s.io/v1", "Lease", NAMESPACE, f"{NAME}-{component}")
        lease = self._cluster.api.find(path) or {"spec": {}}
        host = (lease["spec"].get("holderIdentity") or "").partition("_")[0]
        running = filter(is_running, self.pods(component))
        return next((pod for pod in running if pod["metadata"]["name"] == host), None)

    def _roll_out(self, commit, verb, *options):
        self.image = self.load(commit)
        repository, _, tag = self.image.name.rpartition(":")
        file = self._cluster.sandbox.folder / "values.yaml"
        values = {"image": {"repository": repository, "tag": tag}} | self._values
        values |= {"settings": PREVIOUS_SETTINGS} if commit else {}
        file.write_text(yaml.safe_dump(values))
        chart = images.sources(commit) / "charts" / "npusched"
        self._cluster.tool("helm", verb, NAME, chart, "-n", NAMESPACE, "-f", file, *options)
        self.wait_ready()

    def _is_ready(self, component):
        path = path_of("apps/v1", "Deployment", NAMESPACE, f"{NAME}-{component}")
        deployment = self._cluster.api.get(path)
        status, pods = deployment["status"], self.pods(component)
        return (
            status.get("observedGeneration") == deployment["metadata"]["generation"]
            and status.get("updatedReplicas") == len(pods) == deployment["spec"]["replicas"]
            and all(map(_passes_probes, pods))
            and self.leader(component)
        )


def _passes_probes(pod):
    conditions = {each["type"]: each["status"] for each in pod["status"].get("conditions", ())}
    return is_running(pod) and conditions.get("Ready") == "True"
