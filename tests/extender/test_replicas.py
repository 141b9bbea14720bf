"""The short cut for a large job's replicas gives what the whole job would have."""

import pytest
from prometheus_client import CollectorRegistry

from npu_cluster.settings import Settings
from npu_core.plans import Refusal
from npu_core.scheduling.requests import request_for
from npu_extender.binding.assumptions import Assumptions
from npu_extender.metrics import Metrics
from npu_extender.placer import Placer
from tests.cluster.objects import NPU, new_mirror, pod, template, uid_of, workload

COUNT = 50


class Replicated:
    def __init__(self, kind, **spec):
        self.mirror = mirror = new_mirror()
        self.placer = Placer(mirror, Settings(), Assumptions(mirror), Metrics(CollectorRegistry()))
        self.owner = workload(kind, "serve", {"template": template(1), **spec})
        mirror.gangs.set_owner(self.owner)
        for index in range(COUNT):
            self.learn(index)

    def learn(self, index, **fields):
        self.mirror.learn_pod(pod(f"serve-{index}", 1, owner=self.owner, **fields))

    def request(self, index):
        return self.placer.request(self.mirror.gangs.pods[uid_of(f"serve-{index}")], calling=True)

    def place(self, index):
        rank = self.request(index).members[0].rank
        notes = {"hccl/rankIndex": str(rank), NPU: "Ascend910-0"}
        self.learn(index, spec={"nodeName": f"node-{index}"}, annotations=notes)
        return rank


KINDS = {
    "apps/v1/Deployment": {"replicas": COUNT},
    "apps/v1/StatefulSet": {"replicas": COUNT},
    "batch/v1/Job": {"parallelism": COUNT},
}


@pytest.mark.parametrize("kind", KINDS)
def test_requests_match_those_of_the_whole_job(kind):
    job = Replicated(kind, **KINDS[kind])
    for index in reversed(range(COUNT)):
        (whole,) = job.mirror.gangs.values()
        wanted = request_for(whole, job.mirror.gangs.pods[uid_of(f"serve-{index}")])
        assert job.request(index) == job.request(index) == wanted
        job.place(index)


def test_ranks_stay_unique_as_pods_come_go_and_differ():
    job = Replicated("apps/v1/Deployment", replicas=COUNT)
    job.learn(20, labels={"fault-scheduling": "force"})
    ranks = {index: job.place(index) for index in range(30)}
    job.mirror.forget_pod(uid_of("serve-3"))
    del ranks[3]
    job.learn(COUNT)
    ranks |= {index: job.place(index) for index in range(30, COUNT + 1)}
    assert sorted(ranks.values()) == list(range(COUNT))


def test_a_changed_owner_counts_at_once():
    job = Replicated("batch/v1/Job", parallelism=COUNT)
    job.place(0)
    meta, spec = job.owner["metadata"] | {"generation": 2}, job.owner["spec"] | {"suspend": True}
    job.mirror.gangs.set_owner(job.owner | {"metadata": meta, "spec": spec})
    assert job.request(1) == Refusal("stopped", "its job is suspended")
