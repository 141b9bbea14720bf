"""Packs programs of this machine into one-layer images that containerd can import."""

import hashlib
import io
import platform
import re
import shutil
import subprocess
import tarfile
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import orjson

from npu_sandbox.client import Json

PAUSE = "localhost/pause:sandbox"
TRAINER = "localhost/trainer:sandbox"

_OPEN_CHIPS = "tail -qf /dev/null /dev/davinci[0-9]* & wait"
# The kernel drops a signal to a container's first process unless that process handles it.
OBEYS_SIGTERM = ("sh", "-c", f"trap 'exit 143' TERM; {_OPEN_CHIPS}")
IGNORES_SIGTERM = ("sh", "-c", _OPEN_CHIPS)


def trainer(command: Sequence[str] = OBEYS_SIGTERM) -> Json:
    """The fields of a container that opens its chips and then waits."""
    return {"image": TRAINER, "command": list(command)}


def write_basics(folder: Path) -> list[Path]:
    """The archives that every node needs: the image of a pod's sandbox, and a busybox."""
    commands = {PAUSE: ("sleep", "2147483647"), TRAINER: OBEYS_SIGTERM}
    return [write(folder, name, command=command) for name, command in commands.items()]


def write(
    folder: Path,
    name: str,
    files: Mapping[str, Path] | None = None,
    programs: Mapping[str, Path] | None = None,
    command: Sequence[str] = ("sh",),
    environment: Sequence[str] = (),
) -> Path:
    """Write an image of busybox, `files`, and `programs` with their libraries, by path there."""
    busybox = Path(shutil.which("busybox") or "busybox")
    programs = {"bin/busybox": busybox, **(programs or {})}
    libraries = {path[1:]: Path(path) for each in programs.values() for path in _libraries(each)}
    applets = subprocess.run([busybox, "--list"], capture_output=True, text=True, check=True)
    links = {f"bin/{applet}" for applet in applets.stdout.split()} - programs.keys()
    archive = folder / (re.sub(r"\W", "-", name) + ".tar")
    with tempfile.TemporaryFile(dir=folder) as layer, tarfile.open(archive, "w") as image:
        with tarfile.open(fileobj=layer, mode="w") as content:
            _fill(content, files or {}, programs | libraries, sorted(links))
        size = layer.tell()
        layer.seek(0)
        digest = hashlib.file_digest(layer, "sha256").hexdigest()
        layer.seek(0)
        image.addfile(_entry("layer.tar", size=size), layer)
        config = {
            "architecture": "arm64" if platform.machine() == "aarch64" else "amd64",
            "os": "linux",
            "config": {"Cmd": command, "Env": ["PATH=/usr/local/bin:/bin", *environment]},
            "rootfs": {"type": "layers", "diff_ids": [f"sha256:{digest}"]},
        }
        index = [{"Config": "config.json", "RepoTags": [name], "Layers": ["layer.tar"]}]
        _add(image, "config.json", orjson.dumps(config))
        _add(image, "manifest.json", orjson.dumps(index))
    return archive


def _fill(
    layer: tarfile.TarFile,
    files: Mapping[str, Path],
    programs: Mapping[str, Path],
    links: Sequence[str],
) -> None:
    folders = {str(parent) for path in (*files, *programs) for parent in Path(path).parents}
    for folder in sorted(folders - {"."} | {"etc"}):
        layer.addfile(_entry(folder, 0o755, kind=tarfile.DIRTYPE))
    layer.addfile(_entry("tmp", 0o1777, kind=tarfile.DIRTYPE))
    _add(layer, "etc/passwd", b"root:x:0:0::/:/bin/sh\n")
    _add(layer, "etc/group", b"root:x:0:\n")
    for mode, sources in ((0o440, files), (0o555, programs)):
        for path, source in sources.items():
            _add(layer, path, source.read_bytes(), mode)
    for path in links:
        link = _entry(path, kind=tarfile.SYMTYPE)
        link.linkname = "busybox"
        layer.addfile(link)


def _libraries(program: Path) -> list[str]:
    listed = subprocess.run(["ldd", program], capture_output=True, text=True).stdout
    return re.findall(r"(/\S+) \(0x", listed)


def _entry(
    path: str, mode: int = 0o644, size: int = 0, kind: bytes = tarfile.REGTYPE
) -> tarfile.TarInfo:
    entry = tarfile.TarInfo(path)
    entry.mode, entry.size, entry.type = mode, size, kind
    return entry


def _add(archive: tarfile.TarFile, path: str, data: bytes, mode: int = 0o644) -> None:
    archive.addfile(_entry(path, mode, len(data)), io.BytesIO(data))
