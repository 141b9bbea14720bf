"""Removes the nodes' processes, cgroups and files when the sandbox ends, even after kill -9.

The janitor is a process that waits for the end of its stdin, which the kernel closes however the
sandbox ends. Mounts and namespaces need no removal, since they end with their last process.
"""

import shutil
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from npu_sandbox.errors import SandboxError
from npu_sandbox.real import cgroups


class Janitor:
    def __init__(self, folder: Path, groups: Iterable[Path]) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-m", __name__, folder, *set(groups)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def finish(self) -> None:
        """Returns once everything is removed."""
        _, complaint = self._process.communicate()
        if self._process.returncode:
            raise SandboxError(f"the real nodes were not removed: {complaint.strip()}")


def main(folder: str, *groups: str) -> None:
    sys.stdin.read()
    cgroups.remove([Path(group) for group in groups])
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except SandboxError as error:
        sys.exit(str(error))
