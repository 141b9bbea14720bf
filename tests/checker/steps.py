"""Events for the checker. Each is a function of the checker and the time."""

import json

NPU = "huawei.com/Ascend910"


def pod(name, node="", chips=(0,), priority=0, notes=None, status=None, gone=False, **limits):
    """`name` is `namespace/gang-rank`."""
    namespace, _, short = name.partition("/")
    held = {NPU: ",".join(f"Ascend910-{chip}" for chip in chips)} if node else {}
    meta = {"name": short, "uid": name, "namespace": namespace, "annotations": held | (notes or {})}
    meta["labels"] = {"npusched.io/gang": short.partition("-")[0]}
    container = {"resources": {"limits": {NPU: len(chips), **limits}}}
    spec = {"nodeName": node, "priority": priority, "containers": [container]}

    def step(checker, now):
        raw = {"metadata": meta | {"resourceVersion": now}, "spec": spec, "status": status or {}}
        checker.pod(raw, now, gone)

    return step


def stored(name, key, value, labels=None):
    def step(checker, now):
        meta = {"name": name, "uid": name, "resourceVersion": now, "labels": labels or {}}
        checker.config_map({"metadata": meta, "data": {key: json.dumps(value)}}, now)

    return step


def schedule(kept=None, victims=(), until=10_000, cause="Preempted", gang=None):
    """For the gang `b/new`."""
    reservations = [{"gang": "b/new", "until": until, "chips": kept}] if kept else []
    orders = [
        {
            "gang": gang or uid.partition("-")[0],
            "pods": [uid],
            "cause": cause,
            "beneficiary": "b/new",
        }
        for uid in victims
    ]
    value = {"version": 1, "reservations": reservations, "orders": orders}
    return stored("npusched-schedule", "schedule.json", value)
