"""The system calls for namespaces and mounts, which Python 3.11 lacks."""

import ctypes
import os
from pathlib import Path

NEW_MOUNTS, NEW_CGROUPS, NEW_HOSTNAME = 0x20000, 0x2000000, 0x4000000
NEW_IPC, NEW_PIDS, NEW_NETWORK = 0x8000000, 0x20000000, 0x40000000
READ_ONLY, REMOUNT, BIND, RECURSIVE, PRIVATE, SHARED = 1, 32, 0x1000, 0x4000, 1 << 18, 1 << 20


def call(function: str, *arguments: object) -> None:
    """Call a function of the C library that returns 0 for success."""
    encoded = [os.fsencode(each) if isinstance(each, str | Path) else each for each in arguments]
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*encoded):
        raise OSError(f"{function}{arguments}: {os.strerror(ctypes.get_errno())}")


def mount(
    source: str | Path, target: str | Path, kind: str = "", flags: int = 0, options: str = ""
) -> None:
    call("mount", source, target, kind or None, ctypes.c_ulong(flags), options or None)


def bind(source: Path, target: Path, read_only: bool = False) -> None:
    mount(source, target, flags=BIND)
    if read_only:
        mount("none", target, flags=BIND | REMOUNT | READ_ONLY)
