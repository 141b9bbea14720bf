from npu_operator.faults.crashes import Crashes
from tests.cluster.objects import pod
from tests.cluster.test_kinds import job, world


def test_a_pod_that_is_first_seen_failed_is_judged_after_its_deletion():
    owner = job()
    failed = pod("p", owner=owner)
    failed["status"] = {"phase": "Failed"}
    cache = world(owner, failed)
    crashes, [seen], [gang_id] = Crashes(cache.gangs), cache.gangs.pods.values(), cache.gangs
    crashes.note(None, seen)
    failed["metadata"] |= {"deletionTimestamp": "2026-01-01T00:00:00Z", "resourceVersion": "99"}
    cache.learn_pod(failed)
    with crashes.judging(gang_id) as earlier:
        assert earlier.pods == (seen,)
