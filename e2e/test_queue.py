"""Who starts first, who makes way, and what the others are told. The clusters here are full."""

import pytest

from npu_sandbox.client import ApiError


@pytest.fixture
def urgent(cluster):
    """Returns pod fields for a priority above the default."""

    def fields(policy="PreemptLowerPriority"):
        name = f"{cluster.prefix}-{policy.lower()}"
        kind = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"}
        body = {**kind, "metadata": {"name": name}, "value": 1000, "preemptionPolicy": policy}
        cluster.api.request("POST", "/apis/scheduling.k8s.io/v1/priorityclasses", body)
        return {"priorityClassName": name}

    return fields


def reason(cluster, name, text="", kind="Waiting"):
    def said():
        return [event for event in cluster.events(name, kind) if text in event["message"]]

    return cluster.wait(said, f"{name} to be told {text!r}")[0]["message"]


def test_jobs_start_by_priority_then_age(cluster, urgent):
    cluster.add_nodes(1)
    cluster.pod("resident", 8)
    cluster.running("resident")
    patient = urgent("Never")
    # Pods created within one second queue by name.
    for name, spec in (("a-older", {}), ("b-younger", {}), ("c-urgent", patient)):
        cluster.pod(name, 8, spec=spec)
        reason(cluster, name)
    for leaving, starting in (
        ("resident", "c-urgent"),
        ("c-urgent", "a-older"),
        ("a-older", "b-younger"),
    ):
        cluster.finish(leaving, 0)
        cluster.running(starting)


def test_freed_nodes_accumulate_for_a_gang_while_small_jobs_keep_coming(cluster, urgent):
    cluster.add_nodes(3)
    for number in range(3):
        cluster.pod(f"resident-{number}", 8)
        cluster.running(f"resident-{number}")
    cluster.job("gang", 3, spec=urgent("Never"))
    reason(cluster, "gang", "on 3 nodes are held for it until")
    for number in range(2):
        cluster.finish(f"resident-{number}", 0)
        cluster.pod(f"small-{number}")
        reason(cluster, f"small-{number}", "held")
    cluster.finish("resident-2", 0)
    cluster.running("gang", 3)
    assert not cluster.bound("small")
    assert len(cluster.events("gang", "Waiting")) == 1


def test_a_hold_ends_and_the_small_job_runs(cluster):
    cluster.configure({"holds": {"seconds": 2}, "queue": {"holdAfterSeconds": 0}})
    cluster.add_nodes(3)
    cluster.pod("resident", 8)
    cluster.running("resident")
    cluster.job("gang", 3)
    reason(cluster, "gang", "held for it")
    cluster.pod("small")
    cluster.running("small", timeout=10)


def test_a_gang_that_the_cluster_cannot_hold_keeps_nobody_out(cluster):
    cluster.add_nodes(2)
    cluster.job("huge", 3)
    assert "held for it" not in reason(cluster, "huge")
    cluster.pod("small", 8)
    cluster.running("small", timeout=5)


def test_the_cheapest_whole_jobs_are_preempted_and_come_back(cluster, urgent):
    cluster.add_nodes(5)
    cluster.job("large", 3)
    large = cluster.running("large", 3)
    cluster.job("cheap", 2, labels={"fault-scheduling": "grace", "fault-retry-times": "2"})
    cheap = cluster.running("cheap", 2)
    cluster.job("urgent", 2, spec=urgent())
    placed = cluster.running("urgent", 2)
    assert {seat.node for seat in placed.values()} == {seat.node for seat in cheap.values()}
    assert cluster.layout("large") == large
    assert "cheap" in reason(cluster, "urgent", kind="Preempting")
    for seat in placed.values():
        cluster.finish(seat.pod, 0)
    cluster.running("cheap", 2, replacing=cheap)
    assert cluster.state("cheap")["charged"] == 0


def test_a_pod_groups_class_preempts_nobody_while_a_quota_covers_it(cluster, urgent):
    cluster.standins()
    cluster.add_nodes(1)
    named = urgent()
    scope = {"scopeName": "PriorityClass", "operator": "In", "values": [*named.values()]}
    denied = {"hard": {"pods": "0"}, "scopeSelector": {"matchExpressions": [scope]}}
    quota = cluster.create(
        {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "q"}, "spec": denied}
    )
    cluster.job("cheap")
    cheap = cluster.running("cheap")
    group = {"apiVersion": "scheduling.volcano.sh/v1beta1", "kind": "PodGroup"}
    cluster.create(group | {"metadata": {"name": "eager"}, "spec": {"minMember": 1, **named}})
    cluster.pod("eager", 8, annotations={"scheduling.k8s.io/group-name": "eager"})
    reason(cluster, "eager", "ResourceQuota q covers", kind="InvalidLabel")
    reason(cluster, "eager")
    cluster.says("put priorityClassName on the template", "explain", f"{cluster.namespace}/eager")
    assert (cluster.layout("cheap"), cluster.events(reason="Preempting")) == (cheap, [])
    # The checker goes by the priorities of pods, and does not know a PodGroup's.
    cluster.waived.add(6)
    cluster.delete(quota)
    cluster.running("eager")


def deny_bindings(cluster):
    """Make an admission policy for the test's namespace, and return what puts it in force."""
    head = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": cluster.prefix}}
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"]}
    check = {"expression": f"request.namespace != '{cluster.namespace}'", "message": "not today"}
    rules = {"resourceRules": [rule | {"resources": ["pods/binding"]}]}
    policy = {"matchConstraints": rules, "validations": [check]}
    cluster.api.create(head | {"kind": "ValidatingAdmissionPolicy", "spec": policy})
    in_force = {"policyName": cluster.prefix, "validationActions": ["Deny"]}
    return cluster.api.create(head | {"kind": "ValidatingAdmissionPolicyBinding", "spec": in_force})


def test_nobody_is_preempted_for_a_job_while_a_policy_denies_its_bindings(cluster, urgent):
    if int(cluster.api.get("/version")["minor"].rstrip("+")) < 30:
        pytest.skip("needs ValidatingAdmissionPolicy")
    (node,) = cluster.add_nodes(1)
    cluster.job("cheap")
    cheap = cluster.running("cheap")
    policy, probe = deny_bindings(cluster), cluster.pod("probe", 0, spec={"schedulerName": "none"})

    def is_in_force():
        body = {"metadata": {"name": "probe"}, "target": {"name": node}}
        try:
            cluster.api.request("POST", f"{cluster.path(probe)}/binding", body, dryRun="All")
        except ApiError as error:
            return "not today" in str(error)

    cluster.wait(is_in_force, "the policy")
    cluster.job("urgent", spec=urgent())
    reason(cluster, "urgent", "not today")
    assert (cluster.layout("cheap"), cluster.events(reason="Preempting")) == (cheap, [])
    cluster.delete(policy)
    cluster.running("urgent")


def test_jobs_that_can_never_fit_are_told_the_valid_values(cluster):
    cluster.add_nodes(1, "910")
    cluster.add_nodes(1, "a3", super_pod_size=1)
    cluster.pod("full-8", 8, spec={"nodeSelector": {"accelerator-type": "module"}})
    cluster.pod("full-16", 16)
    cluster.running("full-8")
    cluster.running("full-16")
    cluster.job("three", 1, 3, spec={"nodeSelector": {"accelerator-type": "module"}})
    cluster.job("uneven", 3, 16, annotations={"sp-block": "32"})
    cluster.job("garbled", 2, 16, annotations={"sp-block": "lots\n\x1b[31m"})
    assert "1, 2, 4 or 8" in reason(cluster, "three", kind="CannotFit")
    assert "16 or 48" in reason(cluster, "uneven", kind="CannotFit")
    assert r"sp-block 'lots\n\x1b[31m' is not valid" in reason(cluster, "garbled", kind="CannotFit")


def test_a_mismatch_of_accelerator_type_names_both_values(cluster):
    cluster.add_nodes(1)
    cluster.pod("other", 4, spec={"nodeSelector": {"accelerator-type": "module-910b-16"}})
    message = reason(cluster, "other", "module-910b-16", kind=None)
    assert "module-910b-8" in message
