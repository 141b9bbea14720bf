"""Huawei's node programs, which run from their own manifests in NPUSCHED_PEER_DIR."""

import os
from pathlib import Path

import yaml

from npu_sandbox.client import Client, Json, path_of
from npu_sandbox.errors import SandboxError
from npu_sandbox.real import images
from npu_sandbox.real.node import DRIVER_FOLDER

PLUGIN = "device-plugin"
EXPORTER = "npu-exporter"
MANIFEST = "manifest.yaml"


def folder_of(name: str) -> Path | None:
    """The peer's folder, if it has the program and the manifest."""
    root = os.environ.get("NPUSCHED_PEER_DIR")
    if root and all(Path(root, name, file).is_file() for file in (name, MANIFEST)):
        return Path(root, name).resolve()
    return None


class DaemonSet:
    """A peer's manifest, and an image for it under the name that the manifest uses."""

    def __init__(self, name: str) -> None:
        if not (folder := folder_of(name)):
            raise SandboxError(f"put {name} and {MANIFEST} in $NPUSCHED_PEER_DIR/{name}/")
        self.name, self._folder = name, folder
        try:
            documents = yaml.safe_load_all((folder / MANIFEST).read_bytes())
            self.objects: list[Json] = [each for each in documents if each]
            [self.manifest] = [each for each in self.objects if each["kind"] == "DaemonSet"]
        except (yaml.YAMLError, KeyError, TypeError, ValueError):
            problem = "should be Huawei's manifest, with one DaemonSet"
            raise SandboxError(f"{folder / MANIFEST} {problem}") from None

    def ready_nodes(self, api: Client) -> set[str]:
        """The nodes on which its pod is ready."""
        labels = self.manifest["spec"]["selector"]["matchLabels"]
        pods = api.items(
            path_of("v1", "Pod", self.manifest["metadata"]["namespace"]),
            labelSelector=",".join(f"{key}={value}" for key, value in labels.items()),
        )
        return {
            pod["spec"]["nodeName"]
            for pod in pods
            for condition in pod["status"].get("conditions", ())
            if (condition["type"], condition["status"]) == ("Ready", "True")
        }

    def write_image(self, folder: Path) -> Path:
        tree = self._folder / "files"
        files = {str(file.relative_to(tree)): file for file in tree.rglob("*") if file.is_file()}
        programs = {
            f"usr/local/bin/{self.name}": self._folder / self.name,
            "bin/bash": Path("/bin/bash"),
        }
        name = self.manifest["spec"]["template"]["spec"]["containers"][0]["image"]
        search = f"LD_LIBRARY_PATH=/{DRIVER_FOLDER}/lib64/driver"
        return images.write(folder, name, files, programs, environment=[search])
