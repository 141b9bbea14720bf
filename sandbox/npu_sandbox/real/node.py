"""One real node: where its files and cgroups are, and what hardware it pretends to have."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

import orjson

from npu_sandbox.real.driver import MODELS, Model

SHARED_FOLDER = "/shared"
DRIVER_FOLDER = "usr/local/Ascend/driver"
NETWORK_FILE = "etc/cni/net.d/10-pods.conflist"
# A service does not run while a file of its name is in this folder.
STOPPED_FOLDER = "run/stopped"
# The node's first process keeps a file here for each service that runs.
RUNNING_FOLDER = "run/running"


@dataclass(frozen=True)
class Node:
    name: str
    number: int
    hardware: str
    super_pod: int
    server_index: int
    folder: Path
    cgroups: dict[str, Path]

    @property
    def root(self) -> Path:
        """The folder that the node sees as /."""
        return self.folder / "root"

    @property
    def address(self) -> str:
        return f"10.200.0.{self.number + 1}"

    @property
    def pod_subnet(self) -> str:
        return f"10.201.{self.number}.0/24"

    @property
    def model(self) -> Model:
        return MODELS[self.hardware]

    def save(self) -> None:
        """Other processes read the file: the node's first one, and `npusched sandbox fault`."""
        draft = self.folder / "node.new"
        draft.write_bytes(orjson.dumps(asdict(self), default=str))
        draft.replace(self.folder / "node.json")

    @classmethod
    def load(cls, folder: Path) -> Self:
        saved = orjson.loads((folder / "node.json").read_bytes())
        groups = {name: Path(path) for name, path in saved["cgroups"].items()}
        return cls(**saved | {"folder": folder, "cgroups": groups})


def nodes_in(folder: Path) -> dict[str, Node]:
    saved = sorted(folder.glob("*/node.json"))
    return {file.parent.name: Node.load(file.parent) for file in saved}
