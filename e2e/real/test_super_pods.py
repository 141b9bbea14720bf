"""A3 nodes, whose super-pods the plugin learns from the driver."""

from e2e.real import steps

NODES = {"count": 4, "hardware": "a3", "super_pod_size": 2}


def super_pods(cluster, seats):
    nodes = (cluster.node(seat.node) for seat in seats.values())
    return {node["metadata"]["annotations"]["superPodID"] for node in nodes}


def test_a_block_that_loses_a_chip_moves_whole_to_another_super_pod(cluster):
    block = {"sp-block": "32"}
    cluster.job("llm", 2, 16, steps.FORCE, block, container=steps.STUBBORN)
    before = cluster.running("llm", 2)
    [first] = super_pods(cluster, before)
    cluster.nodes.fault(before[1].node, "chip", 11)
    after = cluster.running("llm", 2, replacing=before)
    [second] = super_pods(cluster, after)
    assert first != second and list(after) == [0, 1]
    steps.assert_exact_chips(cluster)


def test_small_pods_get_both_dies_of_each_card(cluster):
    sizes = (2, 2, 4, 8)
    for number, size in enumerate(sizes):
        cluster.pod(f"small-{number}", size)
    for number, size in enumerate(sizes):
        chips = cluster.running(f"small-{number}")[0].chips
        assert len({chip // 2 for chip in chips}) == size // 2
    steps.assert_exact_chips(cluster)
