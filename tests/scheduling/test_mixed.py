"""Decisions on a cluster of several kinds: pools, users, time limits and bookings."""

import math
from dataclasses import replace

import pytest

from npu_cluster.settings import SettingsError, check_settings
from npu_cluster.store.schedule import Schedule, read_schedule, schedule_data
from npu_cluster.store.steering import read_steering, steering_data
from npu_core.nodes import booked
from npu_core.options import Options
from npu_core.placement.hardware.pools import with_pools
from npu_core.placement.planner import plan
from npu_core.plans import Plan
from npu_core.scheduling import wording
from npu_core.scheduling.answers import queues_of
from npu_core.scheduling.forecast import forecast
from npu_core.scheduling.overdue import Unused, limit_warning
from npu_core.scheduling.queues.accounts import accounts_of
from npu_core.scheduling.queues.terms import under_queue, why_too_long
from npu_core.scheduling.queues.tree import Queue, QueueTree
from npu_core.scheduling.requests import placement_of
from npu_core.scheduling.reservations.booking_requests import CannotBook, granted
from npu_core.snapshot import Snapshot
from npu_core.steering import Booking, Pause, Steering, Top
from npu_core.workloads import Gang, Pod, Workload
from tests.placement.builders import DEFAULT, NPU, cluster, job, node, shape
from tests.scheduling.snapshots import NOW, Site, gang, waiting

B, A3 = "910b-module-x8", "a3-x16"
HOUR = 3600


def b(name, **fields):
    return with_pools(node(name, kind="module-910b-8", **fields), DEFAULT)


def a3(name, **fields):
    return with_pools(node(name, chips=16, kind="module-a3-16", **fields), DEFAULT)


class Mixed(Site):
    """Nodes b0 to b3 are 910B, and a0 is A3. A gang's queue is the first letter of its name."""

    def __init__(self, **queues):
        super().__init__(*(b(f"b{number}") for number in range(4)), a3("a0"))
        given = {"queues": {"x": {}, "y": {}} | queues}
        self.tree = check_settings(given, "test").queue_tree()
        self.fields = {"queues": self.tree, "charged": {}}

    def run(self, name, *hosts, user="", **fields):
        self.fields["charged"][f"ns/{name}"] = name[0]
        owner = under_queue(replace(gang(name), queue=name[0], user=user), self.tree)
        where = dict.fromkeys(hosts, range(fields.pop("chips", 8)))
        return super().run(name, where, {"user": user}, resource=NPU, gang=owner, **fields)

    def asks(self, name, *shapes, priority=0, age=100, **terms):
        owner = under_queue(replace(gang(name), queue=name[0], **terms), self.tree)
        entry = waiting(name, *shapes or [8], options=owner.options, priority=priority, age=age)
        return replace(entry, gang=owner)

    def snapshot(self, *line):
        return Snapshot(dict(self.nodes), line, dict(self.running), **self.fields)

    def book(self, count=2, queue="x", at=HOUR, **fields):
        asked = Booking("run", queue, NOW + at, NOW + at + HOUR, count, **fields)
        found = granted(asked, self.snapshot(), self.memory, NOW)
        self.fields["bookings"] = [*self.fields.get("bookings", ()), found]
        return found

    @property
    def hosts(self):
        return sorted(p.node for start in self.decisions.starts for p in start.plan.placements)

    @property
    def why(self):
        return wording.describe(self.decisions.waits[0].reason)


ON_B = shape(8, selector=(("accelerator-type", "module-910b-8"),))


@pytest.mark.parametrize(
    ("amount", "started"),
    [({B: 16}, 4), ({B: 16, A3: 8}, 3), ({B: 0, A3: 0}, 0), ({NPU: 24, B: 8}, 3), (8, 1)],
)
def test_each_ceiling_holds_within_one_cycle(amount, started):
    site = Mixed(x={"capability": amount})
    assert len(site.decide(*(site.asks(f"x{n}") for n in range(6)))) == started


def test_a_ceiling_on_a_kind_is_named():
    site = Mixed(x={"capability": {B: 8}}).run("x0", "b0")
    assert site.decide(site.asks("x1", ON_B)) == []
    assert site.why.startswith("Queue 'x' has a capability of 8 NPUs on 910b-module-x8")


@pytest.mark.parametrize(
    ("queues", "residents", "home", "started"),
    [
        ({"guarantee": 16}, ["b0"], B, 2),
        ({"guarantee": 16, "pools": [B]}, [], B, 2),
        ({"guarantee": {B: 16}}, [], None, 2),
        ({"guarantee": 16}, [], None, 4),
        ({"guarantee": 16}, ["a0"], A3, 4),
    ],
)
def test_where_a_guarantee_is_kept(queues, residents, home, started):
    site = Mixed(x=queues)
    for host in residents:
        site.run("x0", host)
    assert len(site.decide(*(site.asks(f"y{n}", ON_B) for n in range(5)))) == started
    assert site.memory.homes.get(NPU, {}).get("x") == home


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_estimates_go_on_once_the_first_of_equal_gangs_has_started(order):
    site = Mixed(x={"guarantee": 8, "pools": [A3]})
    line = [site.asks(f"y{n}", *[ON_B] * 4, time_limit=HOUR, age=100 - n) for n in order]
    starts = forecast(site.snapshot(*line), site.memory, site.policy, NOW).starts
    assert starts == {"ns/y0": NOW, "ns/y1": NOW + HOUR}


def test_a_guarantee_stays_where_it_was_while_its_queue_is_empty():
    site = Mixed(x={"guarantee": 16}).run("x0", "b0")
    site.decide()
    site.end("x0")
    site.memory = read_schedule({"data": schedule_data(Schedule(site.memory))}).memory
    assert len(site.decide(*(site.asks(f"y{n}", ON_B) for n in range(5)))) == 2


@pytest.mark.parametrize(("owed", "victims"), [({}, 1), ({"deserved": {B: 32}}, 0)])
def test_a_share_of_the_resource_takes_nothing_that_a_kind_owes(owed, victims):
    site = Mixed(x=owed, y={"deserved": 40}).run("x9", "a0", chips=16)
    for number in range(4):
        site.run(f"x{number}", f"b{number}")
    site.decide(site.asks("y0", ON_B))
    assert len(site.victims) == victims


def test_a_user_at_the_cap_displaces_only_a_job_of_their_own():
    site = Mixed(x={"perUser": 8}).run("x0", "b0", user="bob").run("x1", "b1", user="ann")
    assert site.decide(site.asks("x2", user="ann"), site.asks("x3", user="eve")) == ["x3"]
    assert site.victims == []
    site.decide(site.asks("x2", user="ann", priority=1))
    assert site.victims == ["x1"]


@pytest.mark.parametrize(
    ("own", "endless", "parent", "child", "limit", "refused"),
    [
        (0, False, {}, {"default_time_limit": 60}, 60, False),
        (0, False, {}, {"max_time_limit": 90}, 90, False),
        (0, False, {"default_time_limit": 30}, {"default_time_limit": 60}, 60, False),
        (0, False, {"max_time_limit": 30}, {"default_time_limit": 60}, 30, False),
        (80, False, {}, {"default_time_limit": 60}, 80, False),
        (80, False, {"max_time_limit": 70}, {}, 80, True),
        (0, True, {}, {"max_time_limit": 90}, 0, False),
    ],
)
def test_a_queues_time_limits(own, endless, parent, child, limit, refused):
    tree = QueueTree([Queue("top", **parent), Queue("x", parent="top", **child)])
    workload = Workload("ns/x", "x", endless=endless)
    found = under_queue(replace(gang("x"), queue="x", time_limit=own, workload=workload), tree)
    assert (found.time_limit, bool(why_too_long(found, tree))) == (limit, refused)


def test_a_job_without_npus_gets_no_limit():
    tree, pod = QueueTree([Queue("default", max_time_limit=60)]), Pod("p", "p", "ns", shape(0))
    assert under_queue(replace(gang("x"), pods=(pod,)), tree).time_limit == 0


@pytest.mark.parametrize(
    ("limit", "ran", "warned"),
    [(20, 9, False), (20, 10, True), (20, 20, False), (HOUR, 3239, False), (HOUR, 3240, True)],
)
def test_the_warning_comes_before_the_limit(limit, ran, warned):
    pod = Pod("p", "p", "ns", shape(8), node="b0", started=NOW)
    timed = Gang("ns/x", "ns", "x", "", (pod,), time_limit=limit)
    assert bool(limit_warning(timed, NOW + ran)) == warned


def test_a_gang_is_idle_only_a_while_after_its_warning():
    unused, states = Unused(frozenset(), NOW, NOW), []
    for seconds in (HOUR - 1, HOUR + 500, HOUR + 859, HOUR + 860):
        unused = unused.after(NOW + seconds, HOUR)
        states.append((bool(unused.warned), unused.is_idle(HOUR)))
    assert states == [(False, False), (True, False), (True, False), (True, True)]


def test_an_idle_gang_goes_before_any_other_victim_and_then_evicts_nobody():
    site = Mixed()
    for number in range(3):
        site.run(f"y{number}", f"b{number}", priority=-1)
    site.run("x0", "b3", priority=9).fields["idle"] = {"ns/x0"}
    site.decide(site.asks("y9", ON_B))
    assert [(each.gang, each.cause) for each in site.memory.orders] == [("ns/x0", "Idle")]
    site.end("x0")
    site.run("x1", "b3").decide(site.asks("x0", ON_B, priority=9), at=60)
    assert site.victims == []


def full(*residents, **fields):
    site = Mixed(**fields.pop("queues", {}))
    for host in residents:
        site.run(f"y{host}", host, **fields)
    return site


def broken(host, **change):
    site = Mixed()
    site.nodes[host] = replace(site.nodes[host], **change)
    return site


DRAIN = booked("", "", {"b0": 0xFF}, NOW + HOUR + 5, math.inf, NOW)
REFUSALS = {
    "1 other is used by a job that may run past": (full("b0"), {"count": 4}),
    "b0 is used by a job": (full("b0", ends=NOW + HOUR + 1), {"count": 1, "nodes": ("b0",)}),
    "1 other is faulty": (broken("b0", unhealthy=1), {"count": 4}),
    "1 other is to be drained": (broken("b0", reservations=(DRAIN,)), {"count": 4}),
    "no more like them. That is on 910b-module-x8: --hardware": (Mixed(), {"count": 5}),
    "capability of 8 NPUs, and it needs 16": (Mixed(x={"capability": 8}), {}),
    "guarantees leave 8 NPUs on 910b": (Mixed(y={"guarantee": {B: 24}}), {}),
    "outside the queue's pools": (Mixed(x={"pools": [A3]}), {"pool": B}),
    "'z' takes no jobs": (Mixed(), {"queue": "z"}),
    "a booking for each kind": (Mixed(), {"nodes": ("a0", "b0")}),
}


@pytest.mark.parametrize("words", REFUSALS)
def test_a_booking_that_cannot_be_honoured_is_refused(words):
    site, asked = REFUSALS[words]
    with pytest.raises(CannotBook, match=words):
        site.book(**asked)


@pytest.mark.parametrize("terms", [{"ends": NOW + HOUR}, {"preemptible": True}])
def test_work_that_will_make_way_does_not_hinder_a_booking(terms):
    assert len(full("b0", "b1", **terms).book(4).nodes) == 4


def test_bookings_share_a_node_only_if_their_periods_do_not_overlap():
    site = Mixed()
    assert (site.book(3).nodes, site.book(2, "y", at=2 * HOUR).nodes) == (
        ("b0", "b1", "b2"),
        ("b0", "b3"),
    )
    with pytest.raises(CannotBook, match="3 others are booked already"):
        site.book(2, "y", at=HOUR - 1)


@pytest.mark.parametrize(
    ("name", "terms", "at", "starts"),
    [
        ("y0", {}, 0, False),
        ("x0", {}, 0, False),
        ("y0", {"time_limit": HOUR}, 0, True),
        ("y0", {"time_limit": HOUR}, 1, False),
        ("y0", {"preemptible": True}, 0, True),
        ("x0", {}, HOUR, True),
        ("y0", {"time_limit": 1}, HOUR, False),
        ("y0", {"preemptible": True}, HOUR, True),
        ("y0", {}, 2 * HOUR, True),
    ],
)
def test_who_may_use_booked_nodes(name, terms, at, starts):
    site = Mixed()
    site.book(4)
    assert bool(site.decide(site.asks(name, ON_B, **terms), at=at)) == starts


@pytest.mark.parametrize(("pods", "hosts"), [(2, ["b2", "b3"]), (3, ["b0", "b2", "b3"]), (4, [])])
def test_a_queue_uses_its_booked_nodes_first_and_pays_for_them_once(pods, hosts):
    site = Mixed(x={"capability": 24})
    site.book(nodes=("b2", "b3"), at=0)
    site.decide(site.asks("x0", *[ON_B] * pods))
    assert site.hosts == hosts


def test_idle_booked_chips_count_against_the_ceiling():
    site = Mixed(x={"capability": 24})
    site.book(at=0)
    assert site.decide(site.asks("x0", 16)) == []
    assert "capability of 24" in site.why


def test_estimates_know_when_a_booking_begins_and_ends():
    site = Mixed()
    site.book(4, at=10 * HOUR)
    line = site.asks("x0", ON_B, time_limit=10 * HOUR + 1), site.asks("y0", ON_B)
    found = forecast(site.snapshot(*line), site.memory, site.policy, NOW).starts
    assert found == {"ns/x0": NOW + 10 * HOUR, "ns/y0": NOW + 11 * HOUR}


def test_the_latest_job_to_be_put_first_goes_first_but_evicts_nobody():
    site = full("b0", "b1", "b2", priority=0)
    old, first, latest = (
        site.asks(name, ON_B, age=age) for name, age in (("x0", 9), ("y0", 5), ("y1", 1))
    )
    assert site.decide(old, replace(first, top=1), replace(latest, top=2)) == ["y1"]
    assert ([w.waiting.gang.name for w in site.decisions.waits], site.victims) == (["y0", "x0"], [])


@pytest.mark.parametrize(
    ("nodes", "options", "families"),
    [
        ([b("b0"), a3("a0")], Options(), None),
        ([b("b0"), a3("a0"), a3("a1")], Options(), {"a"}),
        ([b("b0"), b("b1"), a3("a0")], Options(), {"b"}),
        ([b("b0"), node("unknown")], Options(), {"b", "u"}),
        ([b("b0"), a3("a0", free=range(8))], Options(one_pod_per_node=False), {"a", "b"}),
    ],
)
def test_a_collective_keeps_to_one_chip_family(nodes, options, families):
    answer = plan(job(8, 8, options=options), cluster(*nodes), DEFAULT)
    assert (
        {p.node[0] for p in answer.placements} if isinstance(answer, Plan) else None
    ) == families


def test_a_lost_rank_returns_on_the_family_of_the_others():
    pod = Pod("p", "p", "ns", shape(8), node="b0", chips=0xFF)
    request = replace(job(8), npu_pods=2, placed=(placement_of(gang("job"), pod),))
    assert "one chip family" in plan(request, cluster(b("b0", free=()), a3("a0")), DEFAULT).reason


MISTAKES = {
    "Use one of: 910b-card-x2, ": {"queues": {"x": {"deserved": {"910B": 8}}}},
    "queues.x.pools names 'huawei.com/Ascend910'": {"queues": {"x": {"pools": [NPU]}}},
    "it should be a time such as": {"queues": {"x": {"idleTimeout": "soon"}}},
    "more than its maxTimeLimit of 1h": {
        "queues": {"x": {"defaultTimeLimit": "2h", "maxTimeLimit": 3600}}
    },
    "less than the guarantee": {"queues": {"x": {"capability": {B: 8}, "guarantee": {B: 16}}}},
    "pools has 'cpu'": {"pools": {"cpu": {"nodeSelector": {"a": "b"}}}},
    f"pools has '{B}'": {"pools": {B: {"nodeSelector": {"a": "b"}}}},
    "pools.hall.nodeSelector is missing": {"pools": {"hall": {}}},
}


@pytest.mark.parametrize("words", MISTAKES)
def test_mistakes_in_the_settings_are_named(words):
    with pytest.raises(SettingsError, match=words):
        check_settings(MISTAKES[words], "test")


def test_a_pools_labels_are_read_as_people_type_them():
    given = {"pools": {"hall": {"nodeSelector": {"fast": True, "floor": 2}}}}
    labelled = node("n", kind="module-910b-8", labels={"fast": "true", "floor": "2"})
    assert with_pools(labelled, check_settings(given, "test").policy()).pools == (B, "hall")


def test_stored_orders_of_version_1_are_read():
    text = (
        '{"version":1,"bookings":[{"name":"run","queue":"x","start":1.0,"end":2.0,"count":1,'
        '"nodes":["b0"],"pool":"hall","super_pod":-1,"by":"root","made":0.5}],'
        '"tops":[{"workload":"ns/x","pods":["p"],"at":3.0,"by":"root"}],'
        '"pause":{"at":4.0,"by":"root","reason":"why"},"record":[]}'
    )
    booking = Booking("run", "x", 1, 2, 1, ("b0",), "hall", by="root", made=0.5)
    steering = Steering((booking,), (Top("ns/x", ("p",), 3, "root"),), Pause(4, "root", "why"))
    assert read_steering({"data": {"steering.json": text}}) == steering
    assert read_steering({"data": steering_data(steering)}) == steering


def test_a_paused_job_is_wanted_on_its_kind():
    site = Mixed()
    assert site.decide(replace(site.asks("x1", ON_B), pause=Pause(NOW, "root", ""))) == []
    queues = queues_of(accounts_of(site.snapshot()), site.decisions.waits, site.memory)
    [pools] = (each.pools for each in queues if each.name == "x")
    assert {kind: each["wanted"] for kind, each in pools.items()} == {B: 8, A3: 0}
