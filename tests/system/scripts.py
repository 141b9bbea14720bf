"""Draws a script from a seed. Each uses a random subset of the features."""

import random

from tests.system.models.kubelet import EVEN, NPU, OTHER, USUAL
from tests.system.steps import MIXED, Script, Step, node_check

# Timers are shortened, so that one script of a few minutes passes most of them.
SHORT_TIMERS = {
    "graceOverTime": 20,
    "hangs": {"startUpSeconds": 5},
    "holds": {"seconds": 60},
    "barrier": {"rollbackSeconds": 20},
    "restarts": {"releaseAfterSeconds": 30, "growAfterSeconds": 15, "maxBackOffSeconds": 20},
    "quarantine": {"seconds": 10, "maxSeconds": 20},
}
FEATURES = (
    *("queues", "priorities", "limits", "services", "budgets", "elastic", "drains", "moves"),
    *("rebalancing", "faults", "outages", "crashes", "slow stops", "kills", "trouble", "clocks"),
    *("users", "updates", "policies", "volumes", "sweeps", "cpu ceilings", "edits"),
    *("checks", "suspects"),
    "spares",
    *("hangs", "restarts"),
    *("hardware", "user caps", "queue limits", "bookings", "steering", "idleness"),
)
METERED = {"metrics": {"prometheusUrl": "http://prometheus.invalid", "intervalSeconds": 2}}
DAEMONS = ("extender", "operator")
TROUBLES = ("partitioned", "refusing", "losing", "pods", "configmaps", "jobs", "nodes")


def script_of(seed):
    return _Draw(random.Random(seed)).script()


class _Draw:
    def __init__(self, rng):
        self.rng, self.nodes = rng, rng.randint(3, 6)
        self.features = {name for name in FEATURES if rng.random() < 0.55}
        self.queues = ["a", "b", "c"][: rng.randint(2, 3)] if "queues" in self.features else []
        self.jobs, self.services = [], []
        self.others = rng.randint(1, self.nodes // 2) if self.sometimes("hardware", 0.8) else 0

    def sometimes(self, feature, chance):
        return feature in self.features and self.rng.random() < chance

    def script(self):
        rng, steps = self.rng, []
        if self.queues and "cpu ceilings" in self.features:
            steps += [
                Step("cpu_ceiling", self.queues[-1], rng.choice([16, 24, 40])),
                Step("wait", 1),
            ]
        for _ in range(rng.randint(2, 5)):
            steps += self.submit()
        steps.append(Step("wait", 3))
        # A feature that is an event has a method of its name.
        events = [getattr(self, name) for name in sorted(self.features) if hasattr(_Draw, name)]
        for _ in range(rng.randint(6, 16)):
            steps += rng.choice([self.submit, self.submit, self.finish, *events])()
            steps.append(Step("wait", rng.choice([0.01, 0.2, 1, 3, 3, 8, 15])))
        return Script(self.nodes, [*steps, Step("settle")], self.settings(), self.others)

    def settings(self):
        rng = self.rng
        queue = {"minRunSeconds": 5, "pauseSeconds": 10, "reclaim": rng.random() < 0.5}
        queue |= {"order": "shortest"} if self.sometimes("limits", 0.3) else {}
        delivery = rng.choice([{}, {}, {"bindDirectlyFromNodes": 1}, {"bindDirectlyFromNodes": 1}])
        rebalance = {"enabled": "rebalancing" in self.features, "intervalSeconds": 10}
        settings = SHORT_TIMERS | {"queue": queue, "claims": delivery, "rebalance": rebalance}
        settings |= node_check(2, maxConcurrent=2) if "checks" in self.features else {}
        settings |= MIXED if self.others else {}
        settings |= METERED if "idleness" in self.features and self.queues else {}
        return settings | {"queues": {name: self.queue_spec(name) for name in self.queues}}

    def queue_spec(self, name):
        rng, share = self.rng, 8 * self.rng.randint(1, max(self.nodes // 2, 1))
        spec = rng.choice([{}, {"weight": 2}, {"deserved": share}, {"deserved": share}])
        spec |= {"capability": share + rng.choice([0, 0, 4, 8])} if rng.random() < 0.5 else {}
        spec |= {"guarantee": 8} if name == "a" and rng.random() < 0.25 else {}
        spec |= {"perUser": rng.choice([8, 16])} if self.sometimes("user caps", 0.5) else {}
        spec |= {"idleTimeout": 6} if self.sometimes("idleness", 0.7) else {}
        if self.sometimes("queue limits", 0.5):
            spec |= rng.choice([{"defaultTimeLimit": 15}, {"maxTimeLimit": 20}])
        return self.by_pool(spec) if self.others else spec

    def by_pool(self, spec):
        """Some of its amounts name a pool, and it may be confined to one."""
        rng, pool = self.rng, self.rng.choice([USUAL, OTHER, EVEN])
        named = (key for key in ("deserved", "capability", "guarantee") if key in spec)
        spec |= {key: {rng.choice([NPU, pool, pool]): spec[key]} for key in named}
        return spec | ({"pools": [rng.choice([USUAL, EVEN])]} if rng.random() < 0.2 else {})

    def submit(self):
        rng = self.rng
        faults = rng.choice([None, "grace", "grace", "force"])
        options = {
            "queue": self.queues and rng.choice(self.queues),
            "priority": self.sometimes("priorities", 0.5) and rng.choice(["low", "high"]),
            "faults": faults,
            "retries": faults and rng.choice([0, 50, 50]),
            "terminate": self.sometimes("slow stops", 0.5) and rng.choice([3, 10, 60]),
            "movable": self.sometimes("rebalancing", 0.7),
            "hang": self.sometimes("hangs", 0.7) and 5,
            "user": self.sometimes("user caps", 0.8) and rng.choice(["ann", "bob"]),
            "on": self.others and rng.choice([None, None, USUAL, OTHER]),
            "cpus": self.sometimes("cpu ceilings", 0.8) and rng.choice([4, 8]),
        }
        name = f"w{len(self.jobs) + len(self.services)}"
        options["claim"] = self.sometimes("volumes", 0.35) and name
        steps = (self.service if self.sometimes("services", 0.4) else self.job)(name, options)
        if options["claim"]:
            nodes = rng.sample(range(self.nodes), rng.randint(1, self.nodes))
            volume = Step("volume", name, *sorted(nodes), queue=options["queue"] or None)
            steps.insert(rng.choice([0, 0, len(steps)]), volume)
        return steps

    def job(self, name, options):
        rng = self.rng
        pods = rng.choice([1, 1, 2, 2, 3, 4])
        options |= {
            "limit": self.sometimes("limits", 0.4) and rng.choice([10, 30]),
            "preemptible": self.sometimes("limits", 0.3),
            "run": rng.random() < 0.2 and rng.choice([5, 25]),
            "elastic": pods > 1 and self.sometimes("elastic", 0.6),
            "partial": pods > 1 and options["faults"] and rng.random() < 0.2,
        }
        if self.sometimes("spares", 0.5):
            options["spares" if pods > 1 else "preemptible"] = 1
        if options["retries"] and (draw := rng.random()) < 0.2:
            options["retries"] = 1 if draw < 0.1 else -1  # spent from the start
        self.jobs.append(name)
        chips = 8 if pods > 1 else rng.choice([1, 2, 4, 8])
        given = {key: value for key, value in options.items() if value}
        if self.sometimes("sweeps", 0.25):
            given = {key: given[key] for key in given if key not in ("elastic", "partial")}
            return [Step("job", name, pods, rng.choice([1, 2, 4]), trials=pods + 2, **given)]
        if len(self.jobs) % 3:
            return [Step("job", name, pods, chips, **given)]
        minimum = 0 if given.get("elastic") or len(self.jobs) % 2 else pods
        group = Step("pod_group", name, minimum, queue=given.get("queue"))
        return [Step("job", name, pods, chips, group=name, **given), group]

    def service(self, name, options):
        rng, replicas = self.rng, self.rng.randint(1, 3)
        given = {key: value for key, value in options.items() if value}
        given |= rng.choice([{"surge": 0}, {"surge": 1}, {"kind": "StatefulSet"}])
        self.services.append(name)
        steps = [Step("service", name, replicas, rng.choice([2, 4, 8]), **given)]
        if self.sometimes("budgets", 0.6):
            steps.append(Step("budget", name, rng.randint(max(replicas - 1, 1), replicas)))
        return steps

    def workload(self):
        return self.rng.choice(self.jobs + self.services)

    def node(self):
        return self.rng.choice([self.rng.randrange(self.nodes), self.workload()])

    def finish(self):
        name = self.workload()
        return [Step("finish" if name in self.jobs and self.rng.random() < 0.7 else "delete", name)]

    def drains(self):
        planned = Step("plan_drain", self.node(), self.rng.choice([5, 20]))
        return [self.rng.choice([Step("drain", self.node())] * 2 + [planned, Step("undrain")])]

    def bookings(self):
        rng = self.rng
        queue, period = rng.choice(self.queues or ["default"]), (rng.choice([0, 5, 20]), 40)
        booking = Step("reserve", rng.choice(["one", "two"]), queue, rng.randint(1, 2), *period)
        return [rng.choice([booking] * 4 + [Step("unreserve")])]

    def steering(self):
        top = Step("top", self.rng.choice(self.jobs or self.services))
        return [self.rng.choice([top, top, Step("pause"), Step("resume")])]

    def idleness(self):
        rng = self.rng
        idle = Step("idle", self.workload(), rng.choice([None, None, None, 0]))
        return [
            rng.choice([idle, idle, idle, Step("work"), Step("lose_readings", 20)]),
            Step("wait", 12),
        ]

    def moves(self):
        return [Step("move", self.workload(), self.rng.randrange(3))]

    def restarts(self):
        return [Step("restart_job", self.workload(), self.rng.choice([None, 0, 1]))]

    def hangs(self):
        hang = Step("hang", self.workload(), self.rng.choice([None, None, 0]))
        return [hang, Step("wait", self.rng.choice([1, 12, 20]))]

    def faults(self):
        return [self.rng.choice([Step("fault", self.node())] * 3 + [Step("heal")])]

    def outages(self):
        rng = self.rng
        if self.nodes >= 5 and rng.random() < 0.3:
            return [Step("outage", rng.choice([30, 65]), rng.choice([0, 10]))]
        fault = Step("fault", self.node(), rng.choice(["not-ready", "dead", "plugin"]))
        return [fault, Step("wait", rng.choice([1, 20, 70]))]

    def suspects(self):
        rng, node = self.rng, self.node()
        return [
            rng.choice([Step("flap", node, 3, 1), Step("suspect", node, rng.choice(["x", None]))])
        ]

    def crashes(self):
        return [Step("crash", self.workload(), self.rng.randrange(3))]

    def kills(self):
        return [Step("restart", self.rng.choice(DAEMONS), self.rng.choice([0.1, 2, 20]))]

    def trouble(self):
        rng = self.rng
        return [
            Step("trouble", rng.choice(DAEMONS), rng.choice(TROUBLES), rng.choice([1, 5, 20, 40]))
        ]

    def clocks(self):
        return [Step("step_clock", self.rng.choice(DAEMONS), self.rng.choice([-300, 300, 7200]))]

    def users(self):
        rng, name = self.rng, self.workload()
        if rng.random() < 0.3:
            return [Step("delete_pod_twice", name, rng.randrange(3))]
        return [Step("delete_pod", name, rng.randrange(3), force=rng.random() < 0.5)]

    def updates(self):
        if not self.services:
            return []
        rng, name = self.rng, self.rng.choice(self.services)
        rollout = Step("rollout", name, rng.choice([0, 8]))
        return [rng.choice([rollout, rollout, Step("scale", name, rng.randint(1, 3))])]

    def edits(self):
        """No ceiling is lowered, since a Binding that is under way would seem to break it."""
        rng = self.rng
        change = rng.choice([{"weight": 3}, {"capability": None}, {"deserved": 8}])
        queues = {rng.choice(self.queues): change} if self.queues else {}
        return [Step("configure", queues=queues, queue={"reclaim": rng.random() < 0.5})]

    def policies(self):
        return [Step("refuse_bindings", self.workload())] if self.rng.random() < 0.4 else []
