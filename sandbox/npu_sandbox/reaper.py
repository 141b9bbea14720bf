"""Kills the sandbox's processes when their parent is gone, even after kill -9.

The parent writes "+PID" and "-PID" lines to our stdin. The kernel closes that pipe however
the parent ends, on every Unix and whichever thread started the child.
"""

import contextlib
import os
import signal
import sys


def main() -> None:
    groups: set[int] = set()
    for line in sys.stdin:
        (groups.add if line[0] == "+" else groups.discard)(int(line[1:]))
    for group in groups:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(group, signal.SIGKILL)


if __name__ == "__main__":
    main()
