"""Runs seeds or scenarios: `python -m tests.system --help`."""

import argparse
import gc
import json
import multiprocessing
import os
import sys
import time
import zlib
from collections import Counter

from tests.system.catalog import SCENARIOS
from tests.system.cluster import run
from tests.system.scripts import script_of
from tests.system.shrinking import shrink


def script_named(name):
    return script_of(int(name)) if name.isdigit() else SCENARIOS[name]


def expand(word):
    first, colon, end = word.partition(":")
    if colon:
        return [str(seed) for seed in range(int(first), int(end))]
    return list(SCENARIOS) if word == "scenarios" else [word]


def play(name):
    outcome = run(script_named(name))
    return name, outcome.violation, outcome.counts, zlib.crc32("".join(outcome.story).encode())


def show(name, shrinking):
    script = script_named(name)
    script = shrink(script) if shrinking else script
    outcome = run(script)
    print(*outcome.story, sep="\n")
    print(f"\n{script.nodes} nodes, with the settings {script.settings}")
    return outcome.violation is not None


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.system")
    parser.add_argument("what", nargs="+", help="a seed, FIRST:END, a scenario, or `scenarios`")
    parser.add_argument("--story", action="store_true", help="tell all that happens in one run")
    parser.add_argument("--shrink", action="store_true", help="the same, cut down to its failure")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="runs at a time")
    parser.add_argument("--json", action="store_true", help="print each run's result as a line")
    arguments = parser.parse_args()
    names = [name for word in arguments.what for name in expand(word)]
    if arguments.story or arguments.shrink:
        return show(names[0], arguments.shrink)
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)  # as in the daemons
    failures, totals, began = 0, Counter(), time.monotonic()
    with multiprocessing.Pool(arguments.jobs) as pool:
        for name, violation, counts, digest in pool.imap(play, names):
            failures += violation is not None
            totals.update(counts)
            if arguments.json:
                result = {"name": name, "violation": violation, "counts": counts, "story": digest}
                print(json.dumps(result), flush=True)
            elif violation:
                print(f"{name} fails, {violation.invariant}: {violation.detail}", flush=True)
    if not arguments.json:
        print(f"{len(names) - failures} of {len(names)} passed in {time.monotonic() - began:.0f} s")
        print(", ".join(f"{count} {what}" for what, count in totals.most_common()))
    return failures > 0


if __name__ == "__main__":
    # The order of a set of strings depends on the hash seed, and a run must repeat exactly.
    if os.environ.get("PYTHONHASHSEED") != "0":
        command = [sys.executable, "-m", "tests.system", *sys.argv[1:]]
        os.execve(sys.executable, command, os.environ | {"PYTHONHASHSEED": "0"})
    sys.exit(main())
