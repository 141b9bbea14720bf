from dataclasses import replace

import pytest

from npu_cluster.settings import Settings
from npu_core.nodes import Reservation
from npu_core.scheduling.decisions import Start
from npu_core.snapshot import Waiting
from npu_core.workloads import Gang
from npu_extender.delivery.wakeups import Waker
from tests.extender.driver import Extender


@pytest.mark.parametrize("committed", [False, True])
def test_pods_that_join_another_gang_keep_one_place_and_leave_none_behind(committed):
    extender = Extender(Settings(), {f"n{n}": {} for n in range(4)})
    extender.create("job", 2, 8, 0, 1000)
    extender.offer("job", 1000)
    (first,) = extender.assumptions
    first.committed = committed
    renamed = replace(first.request, job="ns/orphans")
    waiting = Waiting(Gang(renamed.job, "ns", "orphans", ""), renamed, 0, 1000)
    second = extender.newcomers.assume(Start(waiting, extender.newcomers.plan(renamed)), 1000)
    assert list(extender.assumptions) == [second]
    assert sum(len(node.tenants) for node in extender.cache.nodes().values()) == 2
    extender.finish("job")
    assert not list(extender.assumptions)
    assert not any(node.tenants for node in extender.cache.nodes().values())


@pytest.mark.parametrize("whole_offer", [False, True])
def test_the_offer_of_a_nominated_node_alone_does_not_change_a_gangs_plan(whole_offer):
    extender = Extender(Settings(), {f"n{n}": {} for n in range(4)})
    extender.create("job", 2, 8, 0, 1000)
    first, second = extender.cache.gangs.pods.values()
    extender.filter.filter(first, ["n0", "n1", "n2", "n3"], 1000)
    answer = extender.filter.filter(second, ["n3"], 1000, whole_offer=whole_offer)
    planned = extender.assumptions.by_pod[second.uid].placement.node
    assert (list(answer.nodes), planned) == ((["n3"], "n3") if whole_offer else ([], "n1"))


def unlike_its_template():
    """A gang is planned at its first pod, and then its second comes with an init container."""
    extender = Extender(Settings(), {f"n{n}": {} for n in range(3)})
    extender.create("job", 2, 8, 0, 1000)
    first, second = extender.pods.values()
    extender.cache.forget_pod(second["metadata"]["uid"])
    pods = extender.cache.gangs.pods
    extender.filter.filter(pods[first["metadata"]["uid"]], ["n0", "n1", "n2"], 1000)
    second["spec"]["initContainers"] = [{"name": "i", "resources": {"requests": {"pods": "2"}}}]
    extender.cache.learn_pod(second)
    return extender, pods[second["metadata"]["uid"]]


def test_a_pod_that_is_unlike_its_template_is_not_kept_waiting_for_its_fellows_node():
    extender, pod = unlike_its_template()
    kept = Reservation("ns", "recovery", 2000, layout={0: "n0"})
    extender.cache.reservations.set_operators(extender.cache.gangs.of(pod).id, kept)
    extender.cache.inventory.freed_at["n0"] = 1000
    assert list(extender.filter.filter(pod, ["n1", "n2"], 1000).nodes) == ["n1"]


def test_such_a_pod_is_woken_if_it_was_refused():
    extender, pod = unlike_its_template()
    waker = Waker(None, extender.cache, extender.waiting, extender.assumptions, None)
    woken, (assumption,) = [], extender.assumptions
    waker.wake = woken.append
    extender.waiting.note_refusal(pod)
    for now in (1000, 1001):
        waker.wake_absent(assumption, now)
    assert (woken, pod.uid in extender.assumptions.by_pod) == ([pod], False)
