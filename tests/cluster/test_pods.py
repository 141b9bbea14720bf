import pytest

from npu_cluster.decode.pods import read_pod
from npu_core.options import Options, read_options
from tests.cluster.objects import NPU, pod

RESOURCES = {NPU, "huawei.com/Ascend310"}
REAL = "huawei.com/AscendReal"
BOUND = {"nodeName": "n"}


def asking(**amounts):
    return {"resources": {"limits": {NPU if k == "npu" else k: v for k, v in amounts.items()}}}


CHIPS = {
    "ours": ({NPU: "Ascend910-0,Ascend910-10"}, 0b10000000001, ""),
    "the plugin's word wins": (
        {NPU: "Ascend910-0,Ascend910-1", REAL: "Ascend910-2,Ascend910-3"},
        0b1100,
        "",
    ),
    "garbled": ({NPU: "0,1"}, 0, "not a chip name"),
    "more than it asked for": ({NPU: "Ascend910-0,Ascend910-1,Ascend910-2"}, 0, "3 chips, not 2"),
    "an absurd id": ({NPU: "Ascend910-0,Ascend910-9999"}, 0, "not a chip name"),
    "placed by another": ({}, 0, "no chip annotation yet"),
}


@pytest.mark.parametrize(("annotations", "chips", "problem"), CHIPS.values(), ids=list(CHIPS))
def test_chips_of_a_bound_pod(annotations, chips, problem):
    read = read_pod(pod("p", 2, spec=BOUND, annotations=annotations), RESOURCES)
    assert read.chips == chips and problem in read.problem and bool(problem) == bool(read.problem)


def test_annotations_give_no_chips_to_a_pod_without_npus_and_take_none_back():
    assert (
        read_pod(pod("p", 0, spec=BOUND, annotations={REAL: "Ascend910-1"}), RESOURCES).chips == 0
    )
    first = read_pod(pod("p", 1, spec=BOUND, annotations={REAL: "Ascend910-1"}), RESOURCES)
    edited = read_pod(pod("p", 1, spec=BOUND, annotations={REAL: "Ascend910-0"}), RESOURCES, first)
    assert edited.chips & first.chips


def test_requests_are_counted_as_kube_scheduler_counts_them():
    spec = {
        "containers": [asking(cpu="500m", memory="1Gi", npu="2"), asking(cpu=1)],
        "initContainers": [asking(cpu=1) | {"restartPolicy": "Always"}, asking(cpu=4)],
        "overhead": {"memory": "1Mi"},
    }
    shape = read_pod(pod("p", spec=spec), RESOURCES).shape
    assert dict(shape.requests) == {"cpu": 5000, "memory": 2**30 + 2**20, NPU: 2, "pods": 1}


PROBLEMS = {
    "two NPU containers": ({"spec": {"containers": [asking(npu=1)] * 2}}, "in one container"),
    "an NPU init container": ({"spec": {"initContainers": [asking(npu=1)]}}, "no init container"),
    "a forged allocation": ({"annotations": {REAL: "Ascend910-0"}}, "only the device plugin"),
    "a policy without a group": (
        {"labels": {"npusched.io/group-policy": "soft-affinity"}},
        "no group",
    ),
    "an unknown level": ({"labels": {"vnpu-level": "top"}}, "use low or high"),
}


@pytest.mark.parametrize(("fields", "problem"), PROBLEMS.values(), ids=list(PROBLEMS))
def test_pods_that_cannot_be_served(fields, problem):
    assert problem in read_pod(pod("p", **fields), RESOURCES).problem


OPTIONS = {
    "as people type": (
        {
            "fault-scheduling": " Grace",
            "fault-retry-times": " 3 ",
            "subHealthyStrategy": "FORCEEXIT",
        },
        Options(fault_scheduling="grace", retry_times=3, sub_healthy="forceExit"),
    ),
    "YAML's bare on and off": (
        {"fault-scheduling": "false", "pod-rescheduling": "true", "process-recover-enable": "True"},
        Options(pod_rescheduling=True, process_recover="on"),
    ),
    "null": ({"tor-affinity": "null", "duo": ""}, Options()),
    "a bad fault label only warns": (
        {"fault-scheduling": "gently"},
        Options(
            warnings=(
                "fault-scheduling 'gently' is not valid: use grace, force, "
                "external-grace, external-force or off",
            )
        ),
    ),
    "a bad placement label refuses": (
        {"sp-block": "0"},
        Options(errors=("sp-block '0' is not valid: use a whole number from 1 up",)),
    ),
}


@pytest.mark.parametrize(("values", "want"), OPTIONS.values(), ids=list(OPTIONS))
def test_options(values, want):
    assert read_options(values) == want


def rule(operator, *values, action="Restart"):
    codes = {"operator": operator, "values": values}
    return {"restartPolicyRules": [{"action": action, "exitCodes": codes}]}


SIDECAR = {"restartPolicy": "Always"}
# Name: the list that the container is in, its spec, how it last ended, and the crash's code.
EXITS = {
    "no rule": ("container", {}, {"exitCode": 42}, 42),
    "handled": ("container", rule("In", 42), {"exitCode": 42}, 0),
    "another code": ("container", rule("In", 42), {"exitCode": 1}, 1),
    "handled, as not listed": ("container", rule("NotIn", 0, 1), {"exitCode": 42}, 0),
    "listed": ("container", rule("NotIn", 0, 1), {"exitCode": 1}, 1),
    "taken along": ("container", {}, {"exitCode": 137, "reason": "RestartingAllContainers"}, 0),
    "a sidecar": ("initContainer", SIDECAR, {"exitCode": 3}, 3),
    "a sidecar that restarts all": (
        "initContainer",
        SIDECAR | rule("In", 3, action="RestartAllContainers"),
        {"exitCode": 3},
        0,
    ),
    "an init container that was retried": ("initContainer", {}, {"exitCode": 3}, 0),
}


@pytest.mark.parametrize(("kind", "container", "ending", "code"), EXITS.values(), ids=list(EXITS))
def test_which_restarts_in_place_are_crashes(kind, container, ending, code):
    item = pod("p", phase="Running", spec=BOUND, annotations={"npusched.io/format": "1"})
    item["spec"].setdefault(f"{kind}s", []).append({"name": "c"} | container)
    before = read_pod(item, RESOURCES)
    state = {"name": "c", "restartCount": 1, "lastState": {"terminated": ending}}
    item["status"][f"{kind}Statuses"] = [state]
    after = read_pod(item, RESOURCES, before)
    assert (bool(after.crashed), after.exit_code) == (bool(code), code)
    assert bool(read_pod(item, RESOURCES).crashed) == (bool(code) and kind == "container")
