"""The annotations that keep Cluster Autoscaler away. The program itself is not run."""

PREFIX = "cluster-autoscaler.kubernetes.io/"


def test_a_gangs_pods_and_a_reservations_nodes_are_guarded(cluster):
    nodes = cluster.add_nodes(2)

    def guarded():
        found = (cluster.api.get(f"/api/v1/nodes/{node}")["metadata"] for node in nodes)
        return [PREFIX + "scale-down-disabled" in meta.get("annotations", {}) for meta in found]

    cluster.job("old")
    cluster.running("old")
    assert cluster.pods("old")[0]["metadata"]["annotations"][PREFIX + "safe-to-evict"] == "false"
    big = cluster.job("big", 2)
    cluster.wait(lambda: all(guarded()), "both reserved nodes to be guarded")
    cluster.delete(big)
    cluster.wait(lambda: not any(guarded()), "the guards to end with the reservation")
