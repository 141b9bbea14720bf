"""deploy/extender-snippet.yaml, in a cluster's own default scheduler."""

from pathlib import Path

import yaml

SNIPPET = Path(__file__).parents[1] / "deploy" / "extender-snippet.yaml"
DEFAULT = "default-scheduler"


def test_the_default_scheduler_places_gangs_and_outlives_us(cluster):
    assert cluster.plane
    url = cluster.sandbox.product.urls["extender"]
    snippet = yaml.safe_load(SNIPPET.read_text().replace("http://127.0.0.1:8888", url))
    cluster.configure(scheduler_overrides={"profiles": [{"schedulerName": DEFAULT}], **snippet})
    cluster.add_nodes(3)

    # The launcher asks for no NPU, so the extender is never asked about it.
    labels, notes = {"npusched.io/gang": "mpi"}, {"npusched.io/gang-size": "3"}
    cluster.gang("mpi", 3, ranks=[0, 1], scheduler=DEFAULT)
    cluster.pod("mpi-launcher", 0, labels, notes, scheduler=DEFAULT)
    seats = cluster.running("mpi", 3, timeout=15)
    assert sorted(len(seat.chips) for seat in seats.values()) == [0, 8, 8]

    cluster.extender.kill()
    cluster.operator.kill()
    cluster.pod("npu", 1, scheduler=DEFAULT)
    cluster.pod("web", 0, scheduler=DEFAULT)
    cluster.running("web")
    cluster.wait(lambda: cluster.refusals("npu"), "the NPU pod to be refused")
    assert not cluster.bound("npu")
