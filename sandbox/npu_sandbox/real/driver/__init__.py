"""Builds the stand-in driver, installs it on a node, and sets its faults.

The driver is `libdcmi.so` and `hccn_tool`. Both read two text files in its folder: `hardware`,
and `faults`, which has a line with a chip and a hexadecimal code for each fault.
"""

import shutil
import subprocess
from collections.abc import Set
from dataclasses import dataclass
from pathlib import Path

from npu_sandbox.errors import SandboxError

_SOURCES = Path(__file__).parent

# By the kind that `sandbox fault` takes. The plugin's own table gives each code its level.
FAULT_CODES = {
    "chip": 0x80E3A201,  # SeparateNPU
    "chip-network": 0x81078603,  # the link is down
    "chip-subhealth": 0x81A3880C,  # SubHealthFault
    "chip-preseparate": 0x8118043C,  # PreSeparateNPU
}


@dataclass(frozen=True)
class Model:
    chip_name: str
    board: int
    mainboard: int
    chips: int
    chips_per_card: int
    cores: int


MODELS = {
    "910b": Model("910B3", 0x30, 0, 8, 1, 20),
    "a3": Model("9391", 0xB0, 0x18, 16, 2, 24),
}


def build(folder: Path) -> Path:
    library = folder / "libdcmi.so"
    # The plugin unloads the library between uses, which must not unmap its event thread.
    flags = ["-shared", "-fPIC", "-pthread", "-O1", "-Wall", "-Wextra", "-Wl,-z,nodelete"]
    command = ["gcc", *flags, "-o", str(library), str(_SOURCES / "dcmi.c")]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise SandboxError(f"gcc could not build the stand-in driver:\n{done.stderr.strip()}")
    return library


def install(
    folder: Path, library: Path, model: Model, node: int, super_pod: int, server_index: int
) -> None:
    """`super_pod` is negative for a node that is in none."""
    for source, place in ((library, "lib64/driver"), (_SOURCES / "hccn_tool", "tools")):
        target = folder / place / source.name
        target.parent.mkdir(parents=True)
        shutil.copyfile(source, target)
        target.chmod(0o555)
    for each in (folder, *folder.parents[:2], *filter(Path.is_dir, folder.rglob("*"))):
        each.chmod(0o755)  # the plugin refuses a library in a folder that others can write
    fields = (model.chip_name, model.board, model.mainboard, model.chips, model.chips_per_card)
    fields_of_node = (model.cores, node, super_pod, server_index)
    (folder / "hardware").write_text(" ".join(map(str, (*fields, *fields_of_node))) + "\n")
    write_faults(folder, set())


def read_faults(folder: Path) -> set[tuple[int, int]]:
    """Pairs of a chip and a code."""
    lines = map(str.split, (folder / "faults").read_text().splitlines())
    return {(int(chip), int(code, 16)) for chip, code in lines}


def write_faults(folder: Path, faults: Set[tuple[int, int]]) -> None:
    draft = folder / "faults.new"
    draft.write_text("".join(f"{chip} {code:08X}\n" for chip, code in sorted(faults)))
    draft.replace(folder / "faults")
