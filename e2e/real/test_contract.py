"""What the kubelet and Huawei's plugin make of npusched's bindings, on 910B nodes."""

import random

import pytest

from e2e.real import steps


def test_nodes_with_only_the_plugins_labels_serve_every_size(cluster):
    assert "accelerator-type" not in cluster.node(cluster.names[0])["metadata"]["labels"]
    for sizes in ((3, 5, 6, 7), (1, 2, 4, 8)):
        pods = [cluster.pod(f"size-{size}", size) for size in sizes]
        for size in sizes:
            assert len(cluster.running(f"size-{size}", timeout=45)[0].chips) == size
        steps.assert_exact_chips(cluster)
        for pod in pods:
            cluster.delete(pod)
        cluster.wait(lambda: not cluster.pods(), "the pods to go", 60)


@pytest.mark.parametrize("chips", [1, 2])
def test_many_equal_pods_get_the_chips_chosen_for_each(cluster, chips):
    count = 8 * len(cluster.names) // chips
    for number in range(count):
        cluster.pod(f"equal-{number}", chips)
    cluster.running("equal", count, timeout=180)
    steps.assert_exact_chips(cluster)
    assert steps.rejections(cluster) == []


def test_chips_change_hands_safely_under_churn(cluster):
    """Each wave deletes half of the pods, some by force, and at once asks for their chips."""
    chance, staying, made = random.Random(7), {}, 0
    for _ in range(6):
        for name in chance.sample(sorted(staying), (len(staying) + 1) // 2):
            cluster.delete(staying.pop(name)[0], force=chance.random() < 0.5)
        # With at most 12 of the 24 chips taken, one node has room for any of these sizes.
        while sum(chips for _, chips in staying.values()) <= 12:
            name, chips, made = f"churn-{made}", chance.choice((1, 2, 2, 4)), made + 1
            options = {"spec": {"terminationGracePeriodSeconds": 3}}
            options["container"] = chance.choice((None, steps.STUBBORN))
            staying[name] = cluster.pod(name, chips, **options), chips
        for name in staying:
            cluster.running(name)
        steps.assert_exact_chips(cluster)
    assert steps.rejections(cluster) == []
    assert len(cluster.containers.lives()) == made > 15


@pytest.mark.parametrize("force", [False, True], ids=["gracefully", "by-force"])
def test_a_pod_deleted_before_its_admission_does_not_fail_the_next(cluster, force):
    """The node is frozen meanwhile, so that the deletion always comes before the admission."""
    node = cluster.names[0]
    for number in range(4):
        first, second = f"first-{number}", f"second-{number}"
        cluster.nodes.fault(node, "dead")
        doomed = cluster.pod(first, 2, spec=steps.on(node))
        cluster.wait(lambda name=first: cluster.bound(name), "the first pod's Binding")
        cluster.delete(doomed, force)
        successor = cluster.pod(second, 2, spec=steps.on(node))
        cluster.stays(lambda name=second: not cluster.bound(name), 1, "the second pod's wait")
        cluster.nodes.heal(node)
        cluster.wait(
            lambda pod=successor: cluster.get(pod)["status"]["phase"] != "Pending", "admission", 90
        )
        assert steps.rejections(cluster, second) == []
        steps.assert_exact_chips(cluster, second)
        cluster.delete(successor)
        cluster.wait(lambda: not cluster.pods(), "the pods to go", 60)


def test_a_pod_that_names_its_node_is_reported_on_both(cluster):
    node = cluster.names[1]
    cluster.pod("bypass", 8, spec={"nodeName": node})

    def reported():
        events = cluster.api.items("/api/v1/events", fieldSelector="reason=BypassedScheduler")
        return {(each["involvedObject"]["kind"], each["involvedObject"]["name"]) for each in events}

    cluster.wait(lambda: reported() == {("Pod", "bypass"), ("Node", node)}, "both Events")
