"""Builds the image, and runs both daemons from it as the chart would: `make test-image`."""

import json
import os
import shutil
import socket
from pathlib import Path

import pytest
import yaml

from e2e.real import images
from e2e.real.images import output
from e2e.test_chart import ROOT, live_a_life

BUILT = os.environ.get("NPUSCHED_IMAGE")  # test this one instead of building another

pytestmark = [
    pytest.mark.skipif(not (images.BASE or BUILT), reason="slow: run `make test-image`"),
    pytest.mark.skipif(
        not (shutil.which("buildah") and os.geteuid() == 0),
        reason="needs buildah and root",
    ),
    pytest.mark.timeout(1200),
]


class Image:
    def __init__(self, name):
        described = json.loads(output("buildah", "inspect", "--type=image", name))
        self.config = described["OCIv1"]["config"]
        self.container = output("buildah", "from", name)
        self.root = Path(output("buildah", "mount", self.container))
        # Mount points, which cannot be made once the folders are read-only.
        (self.root / "run/secrets/kubernetes.io/serviceaccount").mkdir(parents=True)
        for folder in ("etc/npusched", "opt/weighers"):
            (self.root / folder).mkdir()

    def command(self, arguments, variables, mounts, security):
        """The container shares our network, so that it reaches the sandbox on loopback."""
        assert security["readOnlyRootFilesystem"] and not security["allowPrivilegeEscalation"]
        for file in ("etc/hosts", "etc/hostname", "etc/resolv.conf", "run/.containerenv"):
            (self.root / file).touch()  # mount points too, which buildah removes after a run
        # buildah has no --read-only, so each folder of the root is mounted on itself instead.
        taken = {"/dev", "/proc", "/sys", *(target for _, target, _ in mounts)}
        folders = (p for p in self.root.iterdir() if p.is_dir() and not p.is_symlink())
        frozen = [(path, f"/{path.name}", True) for path in folders if f"/{path.name}" not in taken]
        options = [
            f"--hostname={socket.gethostname()}",  # kube-scheduler's, as within one pod
            f"--user={security['runAsUser']}:{security['runAsGroup']}",
            *(f"--cap-drop={name}" for name in security["capabilities"]["drop"]),
            *(f"--env={key}={value}" for key, value in variables.items()),
            *(f"--volume={path}:{to}:{'ro' if ro else 'rw'}" for path, to, ro in frozen + mounts),
        ]
        run = ["setpriv", "--no-new-privs", "buildah", "run", "--isolation=chroot", *options]
        return [*run, self.container, "--", *self.config["Entrypoint"], *arguments]


@pytest.fixture(scope="module")
def image():
    name = BUILT or output("buildah", "pull", "-q", f"docker-archive:{images.npusched().archive}")
    built = Image(name)
    yield built
    output("buildah", "rm", built.container)
    if not BUILT:
        output("buildah", "rmi", name)


def test_the_image_holds_the_locked_packages_and_no_installer(image):
    lines = (ROOT / "deploy" / "requirements.lock").read_text().splitlines()
    locked = {line.replace("-", "_").replace("==", "-") for line in lines if "==" in line}
    found = image.root.glob("opt/npusched/lib/*/site-packages/*.dist-info")
    installed = {path.stem.lower() for path in found}
    assert {name.partition("-")[0] for name in installed ^ locked} == {"npusched"}
    assert image.config["User"] == "65532:65532"


def test_the_container_is_confined(image):
    values = yaml.safe_load((ROOT / "charts" / "npusched" / "values.yaml").read_text())
    security = values["podSecurityContext"] | {"capabilities": {"drop": ["ALL"]}}
    security |= {"readOnlyRootFilesystem": True, "allowPrivilegeEscalation": False}
    *run, _entrypoint = image.command([], {}, [], security)
    script = "id -u; grep -E 'CapEff|NoNewPrivs' /proc/self/status; touch /var/tmp/x 2>&1 || true"
    seen = output(*run, "sh", "-c", script).split()
    assert seen[:5] == ["65532", "CapEff:", "0" * 16, "NoNewPrivs:", "1"]
    assert seen[-3:] == ["Read-only", "file", "system"]


def test_the_daemons_run_from_it(bare_cluster, image, tmp_path):
    live_a_life(bare_cluster, tmp_path, image)
