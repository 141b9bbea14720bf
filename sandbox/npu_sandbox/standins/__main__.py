"""Runs the stand-ins: `python -m npu_sandbox.standins KUBECONFIG [PEER...]`.

Each PEER names a real controller that is running, and whose stand-in therefore stays off.
"""

import asyncio
import logging
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path

from npu_sandbox import kubeconfig
from npu_sandbox.aioclient import AsyncClient
from npu_sandbox.client import Json
from npu_sandbox.errors import ApiError
from npu_sandbox.standins import (
    ascend_operator,
    crds,
    infer_operator,
    jobset,
    kuberay,
    lws,
    mpi_operator,
    rank_table,
    trainer,
    training_operator,
    volcano,
)
from npu_sandbox.standins.crds import Kind
from npu_sandbox.standins.objects import (
    CONFIG_MAP,
    DEPLOYMENT,
    JOB,
    POD,
    STATEFUL_SET,
    address,
    kind_of,
    leaving,
)
from npu_sandbox.standins.store import Store

log = logging.getLogger("standins")

Reconcile = Callable[[Store, Json], Awaitable[None]]

STAND_INS: dict[str, dict[Kind, Reconcile]] = {
    "volcano": {crds.VOLCANO_JOB: volcano.job, POD: volcano.automatic_group},
    "ascend-operator": {crds.ASCEND_JOB: ascend_operator.job, CONFIG_MAP: rank_table.fill},
    "infer-operator": {crds.INSTANCE_SET: infer_operator.instance_set},
    "lws": {crds.LEADER_WORKER_SET: lws.leader_worker_set, POD: lws.pod},
    "jobset": {crds.JOB_SET: jobset.job_set},
    "training-operator": dict.fromkeys((crds.PYTORCH_JOB, crds.TF_JOB), training_operator.job),
    "mpi-operator": {crds.MPI_JOB: mpi_operator.job},
    "kuberay": {crds.RAY_CLUSTER: kuberay.cluster, crds.RAY_JOB: kuberay.job},
    "trainer": {crds.TRAIN_JOB: trainer.job},
}
_WATCHED = (*crds.SHORT_NAMES, POD, CONFIG_MAP, JOB, STATEFUL_SET, DEPLOYMENT)
_BATCH_SECONDS = 0.03


async def _run(store: Store, stand_ins: list[dict[Kind, Reconcile]]) -> None:
    """Level-triggered: after any change, every object is looked at again."""
    parents: dict[str, Json] = {}
    by_kind = {kind: [each[kind] for each in stand_ins if kind in each] for kind in _WATCHED}
    while await store.changed.wait():
        await asyncio.sleep(_BATCH_SECONDS)
        store.changed.clear()
        # The garbage collector needs up to 30 s to notice a new CRD.
        for uid in parents.keys() - store.objects.keys():
            await store.converge(parents.pop(uid), [])
        for uid, first in list(store.objects.items()):
            for reconcile in by_kind[kind_of(first)]:
                if not (item := store.objects.get(uid)) or leaving(item):
                    continue
                if kind_of(item) in crds.SHORT_NAMES:
                    parents[uid] = item
                try:
                    await reconcile(store, item)
                except (ApiError, AttributeError, LookupError, TypeError, ValueError) as error:
                    log.warning("cannot act on %s: %r", address(item), error)


async def main(config: Path, peers: list[str]) -> None:
    store = Store(AsyncClient(kubeconfig.read(config)))
    listed = {kind: asyncio.Event() for kind in _WATCHED}
    async with asyncio.TaskGroup() as tasks:
        for kind, event in listed.items():
            tasks.create_task(store.follow(kind, event))
        for event in listed.values():
            await event.wait()
        await _run(store, [each for name, each in STAND_INS.items() if name not in peers])


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1]), sys.argv[2:]))
