"""A large run comes back on a full cluster."""

from e2e.test_shares import SCHEDULE

STUBBORN = {"sandbox.npusched.io/terminate-seconds": "600"}


def test_a_lent_spare_is_taken_back_on_short_notice(cluster):
    cluster.configure({"holds": {"spareNoticeSeconds": 2}})
    cluster.add_nodes(3)
    cluster.job("big", 2, labels={"fault-scheduling": "force", "npusched.io/spares": "1"})
    before = cluster.running("big", 2)
    [kept] = cluster.wait(lambda: (cluster.config_map(*SCHEDULE) or {}).get("spares"), "a spare")
    cluster.job("plain")
    cluster.job("guest", labels={"npusched.io/preemptible": "true"}, pod_annotations=STUBBORN)
    assert [cluster.running("guest")[0].node] == list(kept["chips"])

    cluster.nodes.fault(before[1].node, "node")
    after = cluster.running("big", 2, replacing=before)
    assert [after[0].node, after[1].node] == [before[0].node, *kept["chips"]]
    assert not cluster.bound("plain")

    cluster.shows(lambda view: "lacks 1 spare node" in " ".join(view["warnings"]), "explain", "big")
