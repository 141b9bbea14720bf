"""The controllers of Jobs, Deployments, ReplicaSets, StatefulSets and disruption budgets."""

import itertools
import zlib
from collections import Counter

from tests.system.models.api_server import (
    is_finished,
    is_live,
    is_ready,
    is_terminating,
    key_of,
    node_of,
)
from tests.system.models.patches import dig, merged
from tests.system.virtual_time import later, now

INDEX = "batch.kubernetes.io/job-completion-index"
TRACKING = "batch.kubernetes.io/job-tracking"
SYNC_SECONDS = 0.03
BUDGET_SECONDS = 1.0  # a budget's status lags its pods by this much
FIRST_BACK_OFF_SECONDS = 10
LONGEST_BACK_OFF_SECONDS = 360
OWNERS = ("jobs", "deployments", "replicasets", "statefulsets")


def owner_uid(item):
    return item["metadata"].get("ownerReferences", [{}])[0].get("uid")


def index_of(pod):
    return int(pod["metadata"]["annotations"][INDEX])


def covers(budget, pod):
    wanted = budget["spec"]["selector"]["matchLabels"].items()
    return key_of(budget)[0] == key_of(pod)[0] and wanted <= pod["metadata"]["labels"].items()


def is_healthy(pod):
    return is_live(pod) and is_ready(pod)


def holds(job, condition):
    return {"type": condition, "status": "True"} in job["status"].get("conditions", ())


def has_failed(job):
    return holds(job, "Failed")


class Controllers:
    def __init__(self, server):
        self._server, self._serials, self._due = server, itertools.count(), set()
        self._failures, self._not_before = Counter(), {}  # by a Job's UID
        server.observers.append(self._observe)

    def _observe(self, change):
        if change.plural in (*OWNERS, "pods", "poddisruptionbudgets"):
            self._soon(SYNC_SECONDS, self._sync)
            self._soon(BUDGET_SECONDS, self._sync_budgets)

    def _soon(self, seconds, sync):
        if sync not in self._due:
            self._due.add(sync)
            later(seconds, lambda: self._due.remove(sync) or sync())

    def _sync(self):
        server, children = self._server, {}
        for item in (*server.all("pods"), *server.all("replicasets")):
            children.setdefault(owner_uid(item), []).append(item)
        for item in server.all("deployments"):
            self._roll(item, children.pop(item["metadata"]["uid"], []))
        syncs = {"jobs": self._job, "replicasets": self._replica_set, "statefulsets": self._ordered}
        for plural, sync in syncs.items():
            for item in server.all(plural):
                sync(item, children.pop(item["metadata"]["uid"], []))
        children.pop(None, None)  # bare pods
        for orphan in itertools.chain(*children.values()):
            if orphan["kind"] == "Pod":
                self._stop(orphan)
            else:
                server.delete("replicasets", key_of(orphan))

    def _add_pod(self, owner, name, **meta):
        template = owner["spec"]["template"]
        meta |= {"name": name, "namespace": key_of(owner)[0], "ownerReferences": [_ref(owner)]}
        pod = {"apiVersion": "v1", "kind": "Pod"} | merged(template, {"metadata": meta})
        self._server.create("pods", pod)

    def _untrack(self, pod):
        self._server.patch("pods", pod, {"metadata": {"finalizers": None}})

    def _stop(self, pod):
        self._untrack(pod)
        if not is_terminating(pod):
            self._server.delete("pods", key_of(pod))

    def _job(self, job, pods):
        """A pod that fails or is deleted while it is tracked makes the Job back off."""
        uid, spec = job["metadata"]["uid"], job["spec"]
        done = set(map(int, filter(None, job["status"].get("completedIndexes", "").split(","))))
        for pod in pods:
            if not is_live(pod) and TRACKING in pod["metadata"].get("finalizers", ()):
                self._untrack(pod)
                if pod["status"]["phase"] == "Succeeded":
                    done.add(index_of(pod))
                else:
                    self._back_off(uid)
        # The only deadline that scripts meet is that of one second. A suspended Job has none.
        expired = "activeDeadlineSeconds" in spec and not spec.get("suspend")
        failed = has_failed(job) or (expired and not holds(job, "Complete"))
        wanted = set() if spec.get("suspend") or failed else set(range(spec["completions"])) - done
        active = [pod for pod in pods if is_live(pod)]
        for pod in active:
            if index_of(pod) not in wanted:
                self._stop(pod)
        if now() >= self._not_before.get(uid, 0):
            room = spec["parallelism"] - sum(index_of(pod) in wanted for pod in active)
            for index in sorted(wanted - set(map(index_of, active)))[: max(room, 0)]:
                name = f"{key_of(job)[1]}-{index}-{next(self._serials)}"
                self._add_pod(job, name, annotations={INDEX: str(index)}, finalizers=[TRACKING])
        complete = done >= set(range(spec["completions"]))
        conditions = {
            "Suspended": bool(spec.get("suspend")),
            "Complete": complete and not failed,
            "Failed": failed,
        }
        status = {
            "completedIndexes": ",".join(map(str, sorted(done))),
            "conditions": [{"type": kind, "status": str(on)} for kind, on in conditions.items()],
        }
        self._server.patch("jobs", job, {"status": status})

    def _back_off(self, uid):
        pause = min(FIRST_BACK_OFF_SECONDS * 2 ** self._failures[uid], LONGEST_BACK_OFF_SECONDS)
        self._failures[uid] += 1
        self._not_before[uid] = now() + pause
        later(pause, self._sync)

    def is_backing_off(self):
        return any(now() < until for until in self._not_before.values())

    def _replica_set(self, replica_set, pods):
        active = [pod for pod in reversed(pods) if is_live(pod)]
        active.sort(key=lambda pod: (bool(node_of(pod)), is_ready(pod)))
        missing = replica_set["spec"]["replicas"] - len(active)
        for pod in active[: max(-missing, 0)]:
            self._stop(pod)
        for _ in range(missing):
            self._add_pod(replica_set, f"{key_of(replica_set)[1]}-{next(self._serials)}")
        available = {"availableReplicas": sum(map(is_ready, active[max(-missing, 0) :]))}
        self._server.patch("replicasets", replica_set, {"status": available})

    def _roll(self, deployment, sets):
        """Scale the newest ReplicaSet up and the others down, within surge and unavailability."""
        spec, revision = deployment["spec"], _revision(deployment)
        name, wanted = f"{key_of(deployment)[1]}-{revision}", spec["replicas"]
        new = next((each for each in sets if key_of(each)[1] == name), None)
        if not new:
            meta = {"name": name, "namespace": key_of(deployment)[0]}
            meta |= {"ownerReferences": [_ref(deployment)]}
            labels = {"metadata": {"labels": {"pod-template-hash": revision}}}
            own = {"replicas": 0, "template": merged(spec["template"], labels)}
            head = {"apiVersion": "apps/v1", "kind": "ReplicaSet"}
            self._server.create("replicasets", head | {"metadata": meta, "spec": own})
            return
        limits = spec["strategy"]["rollingUpdate"]
        total, size = sum(each["spec"]["replicas"] for each in sets), new["spec"]["replicas"]
        grown = min(wanted, size + max(wanted + limits["maxSurge"] - total, 0))
        self._server.patch("replicasets", new, {"spec": {"replicas": grown}})
        spare = total - size + _available(new) - (wanted - limits["maxUnavailable"])
        for old in (each for each in sets if each is not new):
            fewer = max(min(old["spec"]["replicas"], spare), 0)
            spare -= fewer
            self._server.patch(
                "replicasets", old, {"spec": {"replicas": old["spec"]["replicas"] - fewer}}
            )
        finished = total == size == _available(new) == wanted
        reason = "NewReplicaSetAvailable" if finished else "ReplicaSetUpdated"
        change = {
            "metadata": {"annotations": {"deployment.kubernetes.io/revision": str(len(sets))}},
            "status": {"conditions": [{"type": "Progressing", "status": "True", "reason": reason}]},
        }
        self._server.patch("deployments", deployment, change)

    def _ordered(self, stateful_set, pods):
        """A StatefulSet with `Parallel` pod management. It updates its highest pod first."""
        name, revision = key_of(stateful_set)[1], _revision(stateful_set)
        names = [f"{name}-{ordinal}" for ordinal in range(stateful_set["spec"]["replicas"])]
        by_name = {key_of(pod)[1]: pod for pod in pods}
        for pod in pods:
            if is_finished(pod) or key_of(pod)[1] not in names:
                self._stop(pod)
        for each in names:
            if each not in by_name:
                self._add_pod(stateful_set, each, labels={"controller-revision-hash": revision})
        status = {"updateRevision": revision}
        for pod in map(by_name.get, reversed(names)):
            outdated = pod and pod["metadata"]["labels"]["controller-revision-hash"] != revision
            if outdated and is_live(pod):
                self._stop(pod)
            if outdated or not (pod and is_healthy(pod)):
                break
        else:
            status["currentRevision"] = revision
        status.setdefault(
            "currentRevision", dig(stateful_set, "status", "currentRevision") or revision
        )
        self._server.patch("statefulsets", stateful_set, {"status": status})

    def _sync_budgets(self):
        for budget in self._server.all("poddisruptionbudgets"):
            healthy = sum(is_healthy(p) for p in self._server.all("pods") if covers(budget, p))
            desired = budget["spec"]["minAvailable"]
            status = {
                "observedGeneration": budget["metadata"]["generation"],
                "currentHealthy": healthy,
                "desiredHealthy": desired,
                "disruptionsAllowed": max(healthy - desired, 0),
            }
            self._server.patch("poddisruptionbudgets", budget, {"status": status})


def _ref(owner):
    meta = {key: owner["metadata"][key] for key in ("name", "uid")}
    return {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "controller": True} | meta


def _revision(item):
    return f"{zlib.crc32(repr(item['spec']['template']).encode()):08x}"


def _available(replica_set):
    return min(replica_set["status"].get("availableReplicas", 0), replica_set["spec"]["replicas"])
