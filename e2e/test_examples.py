"""Every file in examples/ runs as it is."""

from pathlib import Path

EXAMPLES = Path(__file__).parents[1] / "examples"
IN_CONFORMANCE = ["prefill-decode"]
PODS_AND_CHIPS = {
    "super-pod": (4, 16),
    "ascend-job": (2, 8),
    "bare-pods": (2, 8),
    "indexed-job": (2, 8),
    "jobset": (2, 8),
    "leader-worker-set": (2, 8),
    "pytorch-job": (2, 8),
    "statefulset": (2, 8),
    "volcano-job": (2, 8),
    "deployment": (2, 2),
    "plain-job": (3, 1),
}


def test_every_example_runs(cluster):
    assert {path.stem for path in EXAMPLES.glob("*.yaml")} == {*PODS_AND_CHIPS, *IN_CONFORMANCE}
    cluster.standins()
    cluster.add_nodes(4, "a3", super_pod_size=2)
    cluster.add_nodes(18, "910b")
    for name in PODS_AND_CHIPS:
        cluster.apply(EXAMPLES / f"{name}.yaml")
        if name == "super-pod":  # the others could take its nodes
            cluster.running(name, 4)
    for name, (pods, chips) in PODS_AND_CHIPS.items():
        seats = cluster.running(name, pods)
        assert [len(seat.chips) for seat in seats.values()] == [chips] * pods, name
        assert chips < 8 or list(seats) == list(range(pods)), name
    assert not cluster.events(reason="BackoffLimitTooLow")
    assert not cluster.events(reason="InvalidLabel")
