"""An API server in memory. A stored object is never changed, only replaced."""

import itertools
from collections import defaultdict
from typing import NamedTuple

from tests.system.models.patches import Refused, dig, merged, strategically_merged
from tests.system.virtual_time import now, timestamp

SERVED = {
    *("pods", "nodes", "events", "namespaces", "configmaps", "leases", "jobs", "deployments"),
    *("replicasets", "statefulsets", "poddisruptionbudgets", "priorityclasses", "podgroups"),
    *("persistentvolumeclaims", "persistentvolumes", "queues", "resourcequotas"),
}


class Change(NamedTuple):
    version: int
    time: float
    writer: str
    plural: str
    old: dict | None
    new: dict | None

    @property
    def item(self):
        return self.new or self.old


def key_of(item):
    return item["metadata"].get("namespace", ""), item["metadata"]["name"]


def is_finished(pod):
    return pod["status"]["phase"] in ("Succeeded", "Failed")


def is_terminating(item):
    return "deletionTimestamp" in item["metadata"]


def is_live(pod):
    return not (is_finished(pod) or is_terminating(pod))


def is_ready(pod):
    conditions = pod["status"].get("conditions", ())
    return any(each["type"] == "Ready" and each["status"] == "True" for each in conditions)


def node_of(pod):
    return pod["spec"].get("nodeName")


class ApiServer:
    def __init__(self):
        self.objects = defaultdict(dict)  # plural -> (namespace, name) -> object
        self.history = defaultdict(list)  # plural -> changes
        self.observers = []
        self.version = 0
        self.writer = ""  # the daemon whose request is being served
        self.refuses_binding = set()  # names of workloads whose Bindings a policy denies
        self._uids = itertools.count(1)

    def all(self, plural):
        return list(self.objects[plural].values())

    def find(self, plural, key):
        return self.objects[plural].get(key)

    def get(self, plural, key):
        if not (item := self.find(plural, key)):
            raise Refused(404, f"{plural} {key[1]} not found")
        return item

    def create(self, plural, item):
        if self.find(plural, key_of(item)):
            raise Refused(409, f"{plural} {key_of(item)[1]} already exists")
        uid = "00000000-0000-4000-8000-%012d" % next(self._uids)  # noqa: UP031
        meta = {"uid": uid, "creationTimestamp": timestamp(), "generation": 1}
        item = {"status": {}} | merged(item, {"metadata": meta})
        if plural == "pods":
            named = self.find("priorityclasses", ("", item["spec"].get("priorityClassName")))
            priority = named["value"] if named else 0
            item = merged(item, {"spec": {"priority": priority}, "status": {"phase": "Pending"}})
        return self._store(plural, None, item)

    def replace(self, plural, new):
        old = self.get(plural, key_of(new))
        for field, status in (("uid", 422), ("resourceVersion", 409)):
            if new["metadata"].get(field) not in (None, old["metadata"][field]):
                raise Refused(status, f"the {field} of {key_of(new)[1]} has changed")
        kept = ("uid", "resourceVersion", "creationTimestamp", "generation")
        meta = {field: old["metadata"][field] for field in kept}
        meta["generation"] += new.get("spec") != old.get("spec")
        new = merged(new, {"metadata": meta})
        if new == old:
            return old
        gone = dig(new, "metadata", "deletionGracePeriodSeconds") == 0
        if gone and not new["metadata"].get("finalizers"):
            self._store(plural, self._store(plural, old, new), None)
            return new
        return self._store(plural, old, new)

    def patch(self, plural, item, change):
        """For models, which may hold an old copy. Does nothing if the object is gone."""
        current = self.find(plural, key_of(item))
        if current and current["metadata"]["uid"] == item["metadata"]["uid"]:
            self.replace(plural, strategically_merged(current, change))

    def delete(self, plural, key, grace=None, uid=None):
        item = self.get(plural, key)
        if uid not in (None, item["metadata"]["uid"]):
            raise Refused(409, "the precondition failed")
        if plural != "pods":
            return self._store(plural, item, None)
        if not node_of(item) or is_finished(item):
            grace = 0
        elif grace is None:
            grace = item["spec"].get("terminationGracePeriodSeconds", 30)
        meta = item["metadata"]
        deletion = {
            "deletionTimestamp": meta.get("deletionTimestamp") or timestamp(),
            "deletionGracePeriodSeconds": min(grace, meta.get("deletionGracePeriodSeconds", grace)),
        }
        return self.replace(plural, merged(item, {"metadata": deletion}))

    def bind(self, key, binding, dry_run=False):
        pod = self.get("pods", key)
        if key[1].partition("-")[0] in self.refuses_binding:
            raise Refused(403, "a policy denied the request")
        if node_of(pod) or is_terminating(pod) or pod["metadata"]["uid"] != binding["uid"]:
            raise Refused(409, f"pod {key[1]} is bound already, or is being deleted")
        if dry_run:
            return
        scheduled = {"type": "PodScheduled", "status": "True", "lastTransitionTime": timestamp()}
        change = {
            "metadata": {"annotations": binding["annotations"]},
            "spec": {"nodeName": binding["node"]},
            "status": {"conditions": [scheduled]},
        }
        self.patch("pods", pod, change)

    def _store(self, plural, old, new):
        self.version += 1
        stamped = merged(new or old, {"metadata": {"resourceVersion": str(self.version)}})
        if new:
            self.objects[plural][key_of(new)] = new = stamped
        else:
            del self.objects[plural][key_of(old)]
            old = stamped
        change = Change(self.version, now(), self.writer, plural, old, new)
        self.history[plural].append(change)
        for observer in self.observers:
            observer(change)
        return stamped
