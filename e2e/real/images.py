"""Builds the images that real nodes run, as archives for `ctr images import`.

An archive is cached under a digest of its inputs, so it is built again only when they change.
`python -m e2e.real.images` builds them all in advance.
"""

import fcntl
import hashlib
import os
import shutil
import subprocess
import tempfile
import uuid
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import yaml

from npu_sandbox.binaries import Binaries, cache_dir

ROOT = Path(__file__).parents[2]
BASE = os.environ.get("NPUSCHED_BASE_IMAGE")
PREVIOUS_RELEASE = "e5d0739"
# The build on OpenBLAS is a fraction of the size of the one on MKL.
TORCH_PACKAGES = ("pytorch=2.13.*=cpu_generic*", "python=3.12", "numpy")
ARCHIVES_KEPT = 3  # of each kind


@dataclass(frozen=True)
class Image:
    name: str  # with its tag, as a pod names it
    archive: Path


def missing(*programs, commit=None):
    """Returns why images cannot be built here, or None. Name what else the image needs."""
    if not BASE:
        return "needs a base image in NPUSCHED_BASE_IMAGE: see docs/install.md"
    if os.geteuid() != 0:
        return "needs root, to build images"
    if absent := [name for name in ("buildah", *programs) if not shutil.which(name)]:
        return f"needs {' and '.join(absent)}, to build images"
    lookup = ["git", "-C", ROOT, "cat-file", "-e", commit]
    if commit and subprocess.run(lookup, capture_output=True).returncode:
        return f"needs a clone that has commit {commit}"
    return None


def npusched(commit=None):
    """What deploy/Dockerfile builds from a commit, or else from the working tree."""
    source = sources(commit)

    def build(name):
        options = [f"--build-arg=PYTHON_IMAGE={BASE}", "--file=deploy/Dockerfile", f"--tag={name}"]
        command = ["buildah", "build", "--isolation=chroot", *options, *_pip_options(), "."]
        output("env", "-C", source, *command)

    return _cached(f"npusched-{commit}" if commit else "npusched", _context(source), build)


def kube_scheduler():
    """The sandbox's kube-scheduler, under the name that the chart gives its image by default."""
    program = Binaries().path("kube-scheduler")
    version = output(program, "--version").split()[-1]
    values = yaml.safe_load((ROOT / "charts" / "npusched" / "values.yaml").read_text())
    reference = f"{values['scheduler']['image']['repository']}:{version}"

    def build(name):
        with _added_to_base(name) as (_container, root):
            shutil.copy(program, root / "usr/local/bin")

    return _cached("kube-scheduler", [reference], build, reference)


def training():
    """conda-forge's CPU build of PyTorch. It needs micromamba."""

    def build(name):
        with _added_to_base(name) as (container, root):
            prefix = root / "opt/torch"
            options = ["--override-channels", "--channel=conda-forge", "--always-copy", "--yes"]
            places = [f"--prefix={prefix}", "--relocate-prefix=/opt/torch"]
            output("micromamba", "create", *options, *places, *TORCH_PACKAGES)
            output("buildah", "config", "--env=PATH=/opt/torch/bin:/usr/bin:/bin", container)

    return _cached("training", TORCH_PACKAGES, build)


def sources(commit=None):
    """Returns a folder with the project's files at a commit, or else the working tree."""
    if not commit:
        return ROOT
    folder = _cache() / f"sources-{commit}"
    with _locked(folder):
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=_cache()) as scratch:
                archive = Path(scratch, "sources.tar")
                output("git", "-C", ROOT, "archive", "--prefix=tree/", "-o", archive, commit)
                output("tar", "-xf", archive, "-C", scratch)
                Path(scratch, "tree").rename(folder)
    return folder


def output(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=1200)
    assert not done.returncode, f"{command} failed:\n{done.stdout}{done.stderr}"
    return done.stdout.strip()


def _context(source):
    """The names and digests of the Dockerfile and of the files that .dockerignore lets in."""
    rules = (source / ".dockerignore").read_text().splitlines()
    tops = [source / "deploy/Dockerfile", *(source / rule[1:] for rule in rules if rule[:1] == "!")]
    return [
        f"{path.relative_to(source)} {hashlib.sha256(path.read_bytes()).hexdigest()}"
        for top in tops
        for path in (top, *sorted(top.rglob("*")))
        if path.is_file() and "__pycache__" not in path.parts
    ]


def _pip_options():
    """Options that give the build's pip the index and the certificates that ours was given."""
    options = ["--build-arg=PIP_INDEX_URL"] if os.environ.get("PIP_INDEX_URL") else []
    if bundle := os.environ.get("PIP_CERT"):
        options.append(f"--volume={bundle}:/etc/ssl/certs/ca-certificates.crt:ro")
    return options


@contextmanager
def _added_to_base(name):
    """Yields a container of the base image and its root folder, then commits it as `name`."""
    container = output("buildah", "from", BASE)
    try:
        yield container, Path(output("buildah", "mount", container))
        output("buildah", "commit", container, name)
    finally:
        output("buildah", "rm", container)


def _cached(kind, inputs, build, reference=None):
    """Returns the image of these inputs. If it is new, `build(name)` makes it in buildah."""
    base_id = output("buildah", "pull", "--quiet", "--policy=missing", BASE)
    digest = hashlib.sha256("\n".join([base_id, *inputs]).encode()).hexdigest()[:12]
    folder = _cache() / kind
    folder.mkdir(exist_ok=True)
    image = Image(reference or f"localhost/{kind}:{digest}", folder / f"{digest}.tar")
    with _locked(folder):
        if not image.archive.exists():
            name, draft = f"localhost/npusched-build:{uuid.uuid4().hex}", folder / "draft"
            draft.unlink(missing_ok=True)
            build(name)
            try:
                # Pushing by name would put that name in the archive as well.
                built = output("buildah", "images", "--quiet", name)
                output("buildah", "push", built, f"docker-archive:{draft}:{image.name}")
            finally:
                output("buildah", "rmi", name)
            draft.rename(image.archive)
        image.archive.touch()
        for stale in sorted(folder.glob("*.tar"), key=os.path.getmtime)[:-ARCHIVES_KEPT]:
            stale.unlink()
    return image


def _cache():
    folder = cache_dir() / "images"
    folder.mkdir(parents=True, exist_ok=True)
    return folder


@contextmanager
def _locked(path):
    """Makes a second test run wait for the first one's build."""
    with open(f"{path}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _build_all():
    """Build what can be built here. The tests that need the rest skip, and say why."""
    for reason, build in (
        (missing(), npusched),
        (missing(), kube_scheduler),
        (missing(commit=PREVIOUS_RELEASE), lambda: npusched(PREVIOUS_RELEASE)),
        (missing("micromamba"), training),
    ):
        print(reason or build().archive, flush=True)


if __name__ == "__main__":
    _build_all()
