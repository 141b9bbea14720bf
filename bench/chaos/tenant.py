"""An ill-behaved tenant. It does only what the `edit` role allows in its own namespace."""

import itertools
import threading
from collections.abc import Iterator
from contextlib import suppress

import orjson

from bench.chaos.jobs import POOL_LABEL, ZONE_LABEL
from bench.timeline import Timeline
from npu_sandbox import manifests
from npu_sandbox.client import Client, Json, path_of
from npu_sandbox.errors import SandboxError

NAMESPACE = "unruly"
CHURN_SECONDS = 1.0
DEPTH = 1100
_ON_A3 = {"nodeSelector": {POOL_LABEL: "a3"}}


class Tenant:
    """`scale` is the share of its full number of objects that it makes."""

    def __init__(self, api: Client, timeline: Timeline, scale: float) -> None:
        self._api, self._timeline, self._scale = api, timeline, scale
        self._stopping = threading.Event()
        self._churning = threading.Thread(target=self._churn, daemon=True)

    def arrive(self, victim: Json) -> None:
        """`victim` is another namespace's Deployment, which it claims as the owner of a pod."""
        self._api.ensure_namespace(NAMESPACE)
        self._victim = victim
        self._timeline.create(NAMESPACE, [*_oversized(self._many(600), self._many(15))])
        self._timeline.create(NAMESPACE, [*_unplaceable(self._many(60))])
        self._bury("greedy")
        self._churning.start()

    def stop(self) -> None:
        self._stopping.set()

    def leave(self) -> None:
        self._churning.join()
        self._api.delete(path_of("batch/v1", "Job", NAMESPACE))
        self._timeline.delete_pods(NAMESPACE)

    def _bury(self, pod: str) -> None:
        """Nest its managedFields deeper than most JSON parsers follow."""
        fields = orjson.Fragment('{"f:a":' * DEPTH + "{}" + "}" * DEPTH)
        entry = {"manager": "odd", "operation": "Update", "apiVersion": "v1"}
        entry |= {"fieldsType": "FieldsV1", "fieldsV1": fields}
        self._api.patch(
            path_of("v1", "Pod", NAMESPACE, pod), {"metadata": {"managedFields": [entry]}}
        )

    def _many(self, full: int) -> int:
        return max(round(full * self._scale), 1)

    def _churn(self) -> None:
        """Keeps four gangs of eight at one fresh member each, and forges an owner now and then."""
        api = Client(self._api.endpoint, timeout=5)
        for turn in itertools.count():
            with suppress(OSError, SandboxError):  # the API server may be restarting
                api.create(_lone_member(turn), NAMESPACE)
                api.delete(path_of("v1", "Pod", NAMESPACE, f"lone-{turn - 4}"), force=True)
                if turn % 10 == 0:
                    api.create(_forged(turn, self._victim), NAMESPACE)
            if self._stopping.wait(CHURN_SECONDS if turn >= 3 else 0):
                return


def _member(name: str, gang: str, size: int, rank: int, pod: Json) -> Json:
    notes = {"npusched.io/gang-size": str(size), "hccl/rankIndex": str(rank)}
    meta = {"name": name, "labels": {"npusched.io/gang": gang}, "annotations": notes}
    return manifests.bare_pod(meta, pod)


def _lone_member(turn: int) -> Json:
    return _member(f"lone-{turn}", f"lone-{turn}", 8, 0, manifests.template(16, spec=_ON_A3))


def _forged(turn: int, victim: Json) -> Json:
    """The garbage collector soon deletes it, but both daemons see it first."""
    owner = {key: victim[key] for key in ("apiVersion", "kind")}
    owner |= {key: victim["metadata"][key] for key in ("name", "uid")} | {"controller": True}
    labels = {"fault-scheduling": "force", "fault-retry-times": "0"}
    meta = {"name": f"forged-{turn}", "labels": labels, "ownerReferences": [owner]}
    return manifests.bare_pod(
        meta, manifests.template(1, spec={"nodeSelector": {POOL_LABEL: "910"}})
    )


def _oversized(jobs: int, names: int) -> Iterator[Json]:
    for number in range(jobs):
        job = manifests.indexed_job({"name": f"huge-{number}"}, 20_000, manifests.template())
        job["spec"]["suspend"] = True
        yield job
    gated = {"schedulingGates": [{"name": "example.com/never"}]}
    for number in range(names):
        group = {"scheduling.k8s.io/group-name": f"{number}-".ljust(250_000, "x")}
        meta = {"name": f"long-{number}", "labels": {"fault-scheduling": "force"}}
        yield manifests.bare_pod(meta | {"annotations": group}, manifests.template(spec=gated))
    greedy = manifests.template(1, spec=gated)
    greedy["spec"]["containers"][0]["resources"]["requests"] = {"memory": "1e999000"}
    yield manifests.bare_pod({"name": "greedy"}, greedy)


def _unplaceable(gangs: int) -> Iterator[Json]:
    """Five unequal pods that each want a zone to themselves, where there are four zones."""
    for number, rank in itertools.product(range(gangs), range(5)):
        gang = f"apart-{number}"
        selector = {"matchLabels": {"npusched.io/gang": gang}}
        terms = [{"labelSelector": selector, "topologyKey": ZONE_LABEL}]
        apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}
        pod = manifests.template(16, spec=_ON_A3 | {"affinity": apart})
        pod["spec"]["containers"][0]["resources"]["requests"] = {"cpu": f"{100 + rank + number}m"}
        yield _member(f"{gang}-{rank}", gang, 5, rank, pod)
