"""Turns claims, volumes and storage classes into the little that is kept of them."""

from dataclasses import replace

from npu_cluster.decode.objects import (
    amount,
    controller_of,
    dig,
    expressions,
    label_selector,
    strings,
)
from npu_cluster.kube.api import Json
from npu_core.shapes import NodeTerms, Requirement
from npu_core.volumes import ANYWHERE, Claim, ClaimUse, Storage, StorageClass, Volume

_CLASS = "volume.beta.kubernetes.io/storage-class"  # it overrides the field
_DEFAULT = ("storageclass.kubernetes.io", "storageclass.beta.kubernetes.io")
_WITHOUT_DRIVER = {"nfs", "local", "hostPath"}
_DISKS = {"awsElasticBlockStore", "azureDisk", "cinder", "gcePersistentDisk", "fc", "iscsi", "rbd"}


def read_claim_uses(spec: Json, pod_name: str = "") -> tuple[ClaimUse, ...]:
    """Those of a pod's spec or, without a name, of a template's."""
    uses = []
    for volume in spec.get("volumes") or ():
        if source := volume.get("persistentVolumeClaim"):
            uses.append(ClaimUse(str(source.get("claimName") or "")))
        elif template := dig(volume, "ephemeral", "volumeClaimTemplate"):
            name = pod_name and f"{pod_name}-{volume['name']}"
            uses.append(ClaimUse(name, read_wants(template), ephemeral=True))
    return tuple(dict.fromkeys(use for use in uses if use.name)) + tuple(
        use for use in uses if not use.name
    )


def read_wants(claim: Json) -> Storage:
    """What a claim, or a template of one, asks for."""
    spec = claim.get("spec") or {}
    size = amount("storage", dig(spec, "resources", "requests", "storage") or 0)
    return replace(_storage(claim, size), selector=label_selector(spec.get("selector") or {}))


def read_claim(item: Json) -> Claim:
    notes, volume = strings(item, "metadata", "annotations"), dig(item, "spec", "volumeName") or ""
    wants, owner = read_wants(item), controller_of(item)
    fault = "has lost its volume" if dig(item, "status", "phase") == "Lost" else ""
    return Claim(
        replace(wants, storage_class=wants.storage_class or ""),
        volume,
        bound=bool(volume) and "pv.kubernetes.io/bind-completed" in notes,
        selected_node=notes.get("volume.kubernetes.io/selected-node", ""),
        owner=owner.uid if owner else "",
        fault="is being deleted" if item["metadata"].get("deletionTimestamp") else fault,
    )


def read_volume(item: Json) -> Volume:
    spec, claim = item["spec"], dig(item, "spec", "claimRef")
    offers = _storage(item, amount("storage", dig(spec, "capacity", "storage") or 0))
    terms = dig(spec, "nodeAffinity", "required", "nodeSelectorTerms")
    deleting = item["metadata"].get("deletionTimestamp")
    return Volume(
        replace(offers, storage_class=offers.storage_class or ""),
        strings(item, "metadata", "labels"),
        tuple(map(_by_labels, terms)) if terms else ANYWHERE,
        claim=f"{claim.get('namespace')}/{claim.get('name')}" if claim else "",
        available=dig(item, "status", "phase") == "Available" and not deleting,
        driver=str(dig(spec, "csi", "driver") or "in-tree")
        if _WITHOUT_DRIVER.isdisjoint(spec)
        else "",
        attaches=None if "csi" in spec else not _DISKS.isdisjoint(spec),
    )


def read_storage_class(item: Json) -> StorageClass:
    allowed: NodeTerms = tuple(
        tuple(
            Requirement(entry["key"], "In", tuple(map(str, entry.get("values") or ())))
            for entry in term.get("matchLabelExpressions") or ()
        )
        for term in item.get("allowedTopologies") or ()
    )
    provisions = item.get("provisioner") not in (None, "", "kubernetes.io/no-provisioner")
    notes = strings(item, "metadata", "annotations")
    return StorageClass(
        waits_for_pod=item.get("volumeBindingMode") == "WaitForFirstConsumer",
        provisions=(allowed or ANYWHERE) if provisions else (),
        default=any(notes.get(f"{prefix}/is-default-class") == "true" for prefix in _DEFAULT),
        provisioner=str(item.get("provisioner") or ""),
    )


def _storage(item: Json, size: int) -> Storage:
    spec = item.get("spec") or {}
    return Storage(
        strings(item, "metadata", "annotations").get(_CLASS, spec.get("storageClassName")),
        size,
        frozenset(spec.get("accessModes") or ()),
        spec.get("volumeMode") or "Filesystem",
        spec.get("volumeAttributesClassName") or "",
    )


def _by_labels(term: Json) -> tuple[Requirement, ...]:
    """kube-scheduler matches a volume's affinity by labels alone, so its fields hold anywhere."""
    by_fields = ANYWHERE[0] if term.get("matchFields") else ()
    return expressions(term.get("matchExpressions")) or by_fields
