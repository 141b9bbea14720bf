"""Huawei's job files, read by the real adapters, fit the hardware that they were written for."""

from dataclasses import replace

import pytest

from npu_cluster.cache.cluster import ClusterCache
from npu_cluster.files import read_manifests
from npu_cluster.manifests import imagine, workloads_in
from npu_cluster.settings import Settings
from npu_core.scheduling.requests import whole_job_requests
from tests.cluster.objects import no_api
from tests.placement.builders import SHARED, cluster, node, planned

FILES = sorted((SHARED / "samples" / "jobs").glob("*.yaml"))
LABELS = {"infer-card-type": "card-300i-duo", "servertype": "Ascend310P-8"}


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_sample(path):
    cache = ClusterCache(no_api(), Settings(), for_operator=True)
    (job,) = imagine(cache, path, workloads_in(path, read_manifests(path), "default"))
    (request,) = whole_job_requests(job)
    shapes = [member.shape for member in request.members]
    labels = LABELS | {key: value for shape in shapes for key, value in shape.selector}
    a3 = "superpod" in path.name
    chips = 16 if a3 or "b16" in path.name else 2 if "card" in path.name else 8
    fields = {"resource": max(shape.resource for shape in shapes), "super_pod": 0 if a3 else -1}
    room = {resource: 1 << 50 for shape in shapes for resource, _ in shape.requests}
    nodes = (replace(node(name, None, chips, labels=labels, **fields), room=room) for name in "abc")
    assert any(placement.chips for placement in planned(request, cluster(*nodes)))
