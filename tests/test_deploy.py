"""The chart as Helm renders it, and the files generated from it."""

import json
import re
import tomllib
from itertools import product

import pytest
import yaml
from packaging.requirements import Requirement

from deploy import render
from npu_cluster.rights import needs
from npu_cluster.settings import Settings
from npu_cluster.workloads import ADAPTERS, rights

ROOT = render.FOLDER.parent
# Argo CD runs `helm template` with the cluster's version and kinds.
ARGO = (
    "--api-versions=apps/v1/Deployment,scheduling.volcano.sh/v1beta1/Queue",
    "--set=createNamespaces=true",
)
MONITORING = {name: {"enabled": True} for name in ("serviceMonitor", "alerts", "dashboard")}


@pytest.fixture
def chart(tmp_path):
    """Renders the chart into {(kind, name): object}; namespaced Roles collapse into one."""

    def rendered(values=None, *options):
        (tmp_path / "values.yaml").write_text(yaml.safe_dump(values or {}))
        text = render.template(f"--values={tmp_path / 'values.yaml'}", *options)
        return {(o["kind"], o["metadata"]["name"]): o for o in yaml.safe_load_all(text) if o}

    return rendered


def containers(objects):
    pods = [o["spec"]["template"] for (kind, _), o in objects.items() if kind == "Deployment"]
    return {each["name"]: each for pod in pods for each in pod["spec"]["containers"]}


def verbs(objects, component, group, resource):
    rules = objects["ClusterRole", f"npusched-{component}"]["rules"]
    matching = (r for r in rules if group in r["apiGroups"] and resource in r["resources"])
    return {verb for rule in matching for verb in rule["verbs"]}


def test_generated_files_are_current():
    for name, text in render.generated().items():
        assert (render.FOLDER / name).read_text() == text, "run `make manifests`"


def test_the_chart_has_the_version_of_the_package():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert yaml.safe_load((render.CHART / "Chart.yaml").read_text())["appVersion"] == version


def test_the_image_is_built_from_every_package():
    build = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["hatch"]["build"]
    needed = {f"!{path.split('/')[0]}/" for path in build["targets"]["wheel"]["packages"]}
    assert needed <= set((ROOT / ".dockerignore").read_text().split())


def test_the_lock_file_pins_every_dependency_but_the_sandboxs_installer():
    lines = (render.FOLDER / "requirements.lock").read_text().splitlines()
    pins = dict(line.split("==") for line in lines if not line.startswith("#"))
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    unmet = {
        each.name
        for each in map(Requirement, declared)
        if each.name not in pins or pins[each.name] not in each.specifier
    }
    assert unmet == {"py-rattler"}, "run `make lock`"


CONFIGURED = {
    "defaults": {},
    "two names and a longer barrier": {
        "schedulerNames": ["npu-scheduler", "volcano"],
        "settings": {"barrier": {"maxSeconds": 900.5}, "limits": {"bodyBytes": 2**28}},
    },
}


@pytest.mark.parametrize("values", CONFIGURED.values(), ids=list(CONFIGURED))
def test_the_scheduler_config_is_what_the_command_prints(chart, tmp_path, values):
    files = chart(values)["ConfigMap", "npusched-config"]["data"]
    (tmp_path / "settings.yaml").write_text(files["settings.yaml"])
    printed = render.npusched(
        "scheduler-config",
        "--extender-url=http://127.0.0.1:8888",
        "--lease=npusched/npusched-scheduler",
        f"--config={tmp_path / 'settings.yaml'}",
    )
    assert yaml.safe_load(files["kube-scheduler.yaml"]) == yaml.safe_load(printed)


def test_the_snippet_assumed_only_npu_pods():
    [extender] = yaml.safe_load((render.FOLDER / "extender-snippet.yaml").read_text())["extenders"]
    assert {each["name"] for each in extender["managedResources"]} == Settings().npu_resources()


@pytest.mark.parametrize(
    ("version", "tag"),
    [
        ("1.28.0", "v1.28.0"),
        ("1.33", "v1.33.0"),
        ("v1.30.4-eks-a737599", "v1.30.4"),
        ("v1.31.2+k3s1", "v1.31.2"),
        ("v1.29.3-r0-29.0.12", "v1.29.3"),
    ],
)
def test_the_scheduler_image_follows_the_cluster(chart, version, tag):
    image = containers(chart({}, f"--kube-version={version}", *ARGO))["kube-scheduler"]["image"]
    assert image == f"registry.k8s.io/kube-scheduler:{tag}"


def test_helms_own_version_is_not_taken_for_the_clusters():
    plain = "--set=createNamespaces=false"
    with pytest.raises(RuntimeError, match="Pass --kube-version"):
        render.helm_template(plain)
    for tag, has_policies in (("v1.30.0", True), ("v1.29.0", False)):
        text = render.helm_template(plain, f"--set=scheduler.image.tag={tag}")
        assert f"kube-scheduler:{tag}" in text
        assert ("kind: ValidatingAdmissionPolicy" in text) == has_policies


def test_no_kubernetes_gets_a_built_in_role(chart):
    objects = chart({}, "--kube-version=1.37.3").values()
    roles = {o["roleRef"]["name"] for o in objects if "roleRef" in o}
    assert roles == {f"npusched-{x}" for x in ("scheduler", "operator", "metrics", "liveness")}


def test_every_container_is_confined_and_probed(chart):
    found = containers(chart())
    assert set(found) == {"extender", "kube-scheduler", "operator"}
    for each in found.values():
        assert each["securityContext"]["readOnlyRootFilesystem"]
        assert {"livenessProbe", "readinessProbe"} <= set(each)
        assert set(each["resources"]) == {"requests", "limits"}
    assert "--listen=127.0.0.1:8888" in found["extender"]["args"]


def test_roles_cover_every_workload_kind_and_no_secret(chart):
    objects = chart()
    for adapter in ADAPTERS:
        kind = adapter.resource.api_version.partition("/")[0], adapter.resource.plural
        assert verbs(objects, "scheduler", *kind) == {"get", "list", "watch"}
        assert verbs(objects, "operator", *kind) >= {"get", "list", "watch"}
    assert "delete" not in verbs(objects, "scheduler", "", "pods")
    assert not verbs(objects, "operator", "", "pods/binding")
    assert not re.search(r'secrets|"\*"', json.dumps([o.get("rules") for o in objects.values()]))


# The rule for Volcano's PodGroups grants this along with them.
SPARE = {("get", "queues.scheduling.volcano.sh", "", "")}


@pytest.mark.parametrize("account", ["scheduler", "operator"])
def test_the_chart_grants_what_the_doctor_looks_for(account):
    granted = {
        (verb, f"{kind}.{group}".rstrip(".") + slash + part, o["metadata"].get("namespace", ""), n)
        for o in yaml.safe_load_all(render.template())
        if o and o["metadata"]["name"] == f"npusched-{account}"
        for rule in o.get("rules", ())
        for verb, group, (kind, slash, part), n in product(
            rule["verbs"],
            rule["apiGroups"],
            (resource.partition("/") for resource in rule["resources"]),
            rule.get("resourceNames", [""]),
        )
    }
    needed = list(needs(account, "npusched", f"npusched-{account}"))
    if account == "scheduler":
        assert granted == {(x.verb, x.resource, x.namespace, x.name) for x in needed} | SPARE
    for each in needed:
        scopes = product([each.verb], [each.resource], {each.namespace, ""}, {each.name, ""})
        assert granted.intersection(scopes), each


def test_the_policy_needs_its_api_and_can_be_turned_off(chart):
    policy = "ValidatingAdmissionPolicy", "npusched-chip-annotations"
    assert policy in chart()
    assert policy not in chart({}, "--kube-version=1.29.9")
    assert policy not in chart({"admissionPolicy": {"enabled": False}})


def test_a_policy_narrows_every_kind_whose_spec_the_operator_may_patch(chart):
    objects = chart()
    policy = objects["ValidatingAdmissionPolicy", "npusched-own-workload-edits"]
    [covered] = policy["spec"]["matchConstraints"]["resourceRules"]
    patched = {
        group
        for rule in objects["ClusterRole", "npusched-operator"]["rules"]
        if {"patch", "update"} & set(rule["verbs"])
        if any("/" not in resource for resource in rule["resources"])
        for group in rule["apiGroups"]
    }
    assert patched - {"", "events.k8s.io"} == set(covered["apiGroups"])


def test_user_names_are_guarded_in_every_kind_that_we_read(chart):
    policy = chart()["ValidatingAdmissionPolicy", "npusched-user-names"]["spec"]
    rules = policy["matchConstraints"]["resourceRules"]
    guarded = {pair for rule in rules for pair in product(rule["apiGroups"], rule["resources"])}
    [owners] = (each["expression"] for each in policy["variables"] if each["name"] == "controller")
    for adapter in ADAPTERS:
        assert (adapter.resource.api_version.partition("/")[0], adapter.resource.plural) in guarded
        assert f'"{adapter.kind}"' in owners


def test_queues_are_created_only_where_their_kind_exists(chart):
    assert {("Queue", "default"), ("Queue", "root")} <= set(chart({}, *ARGO))
    without = chart({}, "--api-versions=apps/v1/Deployment") | chart({"createQueues": False}, *ARGO)
    assert ("Queue", "default") not in without


def test_nothing_that_may_be_anothers_is_pruned_or_overwritten(chart):
    shared = [o for (_, name), o in chart({}, *ARGO).items() if not name.startswith("npusched-")]
    shared += yaml.safe_load_all((render.FOLDER / "namespaces.yaml").read_text())
    assert len(shared) == 7
    for each in shared:
        notes = each["metadata"]["annotations"]
        assert notes["helm.sh/resource-policy"] == "keep"
        assert notes["argocd.argoproj.io/sync-options"] == "Prune=false,Delete=false"
        assert notes["kustomize.toolkit.fluxcd.io/prune"] == "disabled"
        assert "spec" not in each


def test_what_kubectl_may_delete_holds_nothing_of_anothers(chart):
    with pytest.raises(RuntimeError, match=r"apply -f deploy/namespaces\.yaml"):
        render.helm_template("--kube-version=1.34.3")
    objects = chart({}, "--api-versions=scheduling.volcano.sh/v1beta1/Queue")
    assert all(name.startswith("npusched-") for _, name in objects)


def test_the_network_policy_opens_only_the_ports_of_probes_and_metrics(chart):
    peers = [{"namespaceSelector": {"matchLabels": {"team": "monitoring"}}}]
    objects = chart({"networkPolicy": {"from": peers}})
    policy = objects["NetworkPolicy", "npusched-daemons"]["spec"]
    [rule] = policy["ingress"]
    declared = {port["containerPort"] for c in containers(objects).values() for port in c["ports"]}
    assert {each["port"] for each in rule["ports"]} == declared
    assert (rule["from"], policy["policyTypes"]) == (peers, ["Ingress"])


def test_a_release_may_live_in_huaweis_namespace():
    objects = [o for o in yaml.safe_load_all(render.template("--namespace=mindx-dl", *ARGO)) if o]
    keys = [(o["kind"], o["metadata"].get("namespace"), o["metadata"]["name"]) for o in objects]
    assert len(keys) == len(set(keys))
    assert ("Namespace", None, "mindx-dl") not in keys


MISTAKES = {
    "a misspelt key": ({"schedulerName": "npu"}, "schedulerName"),
    "no scheduler name": ({"schedulerNames": []}, "schedulerNames"),
    "names in the settings": ({"settings": {"schedulerNames": ["a"]}}, "Use the value"),
    "another namespace": ({"settings": {"namespace": "other"}}, "--namespace"),
    "kube-scheduler's own gangs": (
        {"scheduler": {"extraArgs": ["--feature-gates=A=false,GenericWorkload=true"]}},
        "Leave it off",
    ),
    "two sources of weighers": (
        {"customWeighers": {"files": {"a.py": ""}, "existingConfigMap": "b"}},
        "Set only one",
    ),
}


@pytest.mark.parametrize(("values", "message"), MISTAKES.values(), ids=list(MISTAKES))
def test_mistaken_values_are_refused(chart, values, message):
    with pytest.raises(RuntimeError, match=message):
        chart(values)


def test_alerts_and_the_dashboard_use_only_metrics_that_exist(chart):
    objects = chart({"monitoring": MONITORING | {"labels": {"release": "prometheus"}}})
    [group] = objects["PrometheusRule", "npusched-alerts"]["spec"]["groups"]
    board = json.loads(objects["ConfigMap", "npusched-dashboard"]["data"]["npusched.json"])
    queries = group["rules"] + [target for panel in board["panels"] for target in panel["targets"]]
    used = {name for query in queries for name in re.findall(r"npusched_\w+", query["expr"])}

    source = "".join(
        path.read_text()
        for folder in ("cluster", "extender", "operator")
        for path in (ROOT / folder).rglob("*.py")
    )
    suffixes = {"Counter": "_total", "Histogram": "_bucket"}
    declared = re.findall(r'(\w+)\(\s*"(npusched_\w+)"', source)
    assert used
    assert used <= {name + suffixes.get(kind, "") for kind, name in declared}

    monitor = objects["ServiceMonitor", "npusched-metrics"]
    service = objects["Service", "npusched-metrics"]
    [endpoint] = monitor["spec"]["endpoints"]
    assert ("Secret", endpoint["authorization"]["credentials"]["name"]) in objects
    assert monitor["metadata"]["labels"]["release"] == "prometheus"
    assert monitor["spec"]["selector"]["matchLabels"] == service["metadata"]["labels"]


def test_the_chart_grants_what_each_kind_of_workload_needs(chart):
    objects = chart()
    for group, resource, needed, operator_only in rights():
        for component in ["operator"] if operator_only else ["operator", "scheduler"]:
            assert verbs(objects, component, group, resource) >= set(needed), (component, resource)


def test_the_operator_may_create_pods_only_at_home_and_only_for_node_checks():
    def homes(*options):
        return [
            each["metadata"].get("namespace")
            for each in yaml.safe_load_all(render.template(*options))
            for rule in (each or {}).get("rules", ())
            if "pods" in rule.get("resources", ()) and "create" in rule["verbs"]
        ]

    assert homes() == []
    assert homes("--set=settings.nodeCheck.template.spec.containers[0].image=a") == ["npusched"]
