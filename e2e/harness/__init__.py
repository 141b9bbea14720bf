"""The end-to-end harness. `Cluster` documents what a test can do, and `Proxy` how to disturb it.

def test_restart(cluster):
    cluster.configure({"graceOverTime": 2})
    cluster.add_nodes(3, "910b")
    cluster.job("train", size=2, chips=8, labels={"fault-scheduling": "force"})
    before = cluster.running("train", 2)
    cluster.nodes.fault(before[0].node, "chip", 3)
    after = cluster.running("train", 2, replacing=before)
    assert after[1].node == before[1].node
"""
