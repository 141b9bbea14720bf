"""What the daemons cost on a loaded cluster: memory, also under churn, and writes at rest."""

import time
from collections.abc import Iterator

from bench import usage, workloads
from bench.rig import Rig
from bench.rows import Row
from bench.workloads import OURS, PLAIN
from npu_operator.rounds import LONGEST_PAUSE_SECONDS

DAEMONS = ("extender", "operator")
CHURN_ROUNDS = 6
FLAT = 1.05


def measure(rig: Rig) -> Iterator[Row]:
    """Bare pods cost us the most, since each is a job. Plain kube-scheduler watches them too."""

    def resident() -> dict[str, float]:
        pids = rig.pids()
        names = (*DAEMONS, "kube-scheduler", "plain-scheduler")
        return {name: round(usage.resident_mib(pids[name]), 1) for name in names}

    rig.use(OURS, PLAIN)
    count, batch = 2 * rig.nodes, max(rig.nodes // 10, 2)
    load = rig.start(workloads.bare_pods(count), count)
    loaded = resident()
    for daemon in DAEMONS:
        mine, plain = loaded[daemon], loaded["plain-scheduler"]
        name, compared = f"{daemon} memory, {count} pods", f"{mine:.0f} / {plain:.0f} MiB"
        limit = 1 if rig.nodes >= 5000 else None
        yield Row(name, rig.nodes, mine / plain, limit, compared, {**loaded, "fill": load.seconds})

    time.sleep(LONGEST_PAUSE_SECONDS + 1)  # the ledger may still owe the last pods' entries
    rig.writes()
    # Long enough to see every watch renewed.
    quiet = min(35, rig.nodes // 16)
    time.sleep(quiet)
    writes = rig.writes()
    yield Row(f"writes in {quiet} quiet seconds", rig.nodes, writes.total(), 0, "", {**writes})

    size = min(64, rig.nodes // 16 * workloads.BLOCK_NODES)
    rounds = []
    for _ in range(CHURN_ROUNDS):
        churn = [workloads.gang(size), *workloads.bare_pods(batch)]
        rig.clear(rig.start(churn, size + batch).namespace)
        rounds.append(resident())
    for daemon in DAEMONS:
        series = [each[daemon] for each in rounds]
        name = f"{daemon} memory, churn round {CHURN_ROUNDS} against 1"
        compared = f"{series[-1]:.0f} / {series[0]:.0f} MiB"
        yield Row(name, rig.nodes, series[-1] / series[0], FLAT, compared, {"mib": series})
    rig.use()
    rig.clear(load.namespace)
