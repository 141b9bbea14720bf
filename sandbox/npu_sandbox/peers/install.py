"""Puts a peer's own CRDs and webhook configurations into the API server."""

import base64
from pathlib import Path

import yaml

from npu_sandbox.client import Client, Json, path_of
from npu_sandbox.standins import crds

_LABEL = "sandbox.npusched.io/peer"
_ADMISSION = "admissionregistration.k8s.io/v1"
_WEBHOOK_KINDS = ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")


def _documents(path: Path) -> list[Json]:
    if not path.exists():
        return []
    # CRDs run to megabytes, which only the C parser reads quickly.
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    return [each for each in yaml.load_all(path.read_bytes(), loader) if each]


def install_crds(api: Client, folder: Path) -> None:
    """A stand-in's CRD of the same name is replaced in place, so watches on it go on."""
    definitions = _documents(folder / "crds.yaml")
    for each in definitions:
        path = path_of(each["apiVersion"], each["kind"], name=each["metadata"]["name"])
        if old := api.find(path):
            each["metadata"]["resourceVersion"] = old["metadata"]["resourceVersion"]
            api.request("PUT", path, each)
        else:
            api.create(each)
    crds.wait_until_served(api, [each["metadata"]["name"] for each in definitions])


def has_webhooks(folder: Path) -> bool:
    return (folder / "webhooks.yaml").exists()


def install_webhooks(
    api: Client, name: str, folder: Path, url: str, authority: Path, pod_label: str
) -> None:
    """No Service works here, so each webhook is pointed at `url` instead."""
    bundle = base64.b64encode(authority.read_bytes()).decode()
    for configuration in _documents(folder / "webhooks.yaml"):
        configuration["metadata"] = {"name": f"sandbox-{name}", "labels": {_LABEL: name}}
        for hook in configuration["webhooks"]:
            path = hook["clientConfig"]["service"]["path"]
            hook["clientConfig"] = {"url": url + path, "caBundle": bundle}
            if pod_label and any("pods" in rule["resources"] for rule in hook["rules"]):
                labelled = {"key": pod_label, "operator": "Exists"}
                hook["objectSelector"] = {"matchExpressions": [labelled]}
        api.create(configuration)


def remove_webhooks(api: Client, name: str) -> None:
    for kind in _WEBHOOK_KINDS:
        api.delete(path_of(_ADMISSION, kind), labelSelector=f"{_LABEL}={name}")
