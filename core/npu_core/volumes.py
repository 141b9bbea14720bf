"""Claims, volumes and storage classes, and the nodes that they leave to a pod.

These are the rules of kube-scheduler's VolumeBinding and VolumeZone plugins. Attach limits and a
driver's capacity are left to kube-scheduler.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import product

from npu_core.shapes import NODE_NAME, FreeVolumes, NodeTerms, Requirement, VolumeRule

ANYWHERE: NodeTerms = ((Requirement(NODE_NAME, "Exists"),),)
# Each label of a zone or a region, with the one that may stand in for it on a node.
_ZONE_LABELS = {
    **{f"topology.kubernetes.io/{level}": "" for level in ("zone", "region")},
    **{
        f"failure-domain.beta.kubernetes.io/{level}": f"topology.kubernetes.io/{level}"
        for level in ("zone", "region")
    },
}


@dataclass(frozen=True, slots=True)
class Storage:
    """What a claim asks for, or what a volume offers."""

    storage_class: str | None = ""  # None in a template that leaves it to the default class
    size: int = 0
    access_modes: frozenset[str] = frozenset()
    volume_mode: str = "Filesystem"
    attributes_class: str = ""
    selector: tuple[Requirement, ...] = ()  # of a claim

    @property
    def is_for_one_node(self) -> bool:
        """Kubernetes holds a volume to that only if its driver attaches it."""
        return self.access_modes == {"ReadWriteOnce"}


@dataclass(frozen=True, slots=True)
class Claim:
    wants: Storage
    volume: str = ""
    bound: bool = False
    selected_node: str = ""
    owner: str = ""  # the UID of its controller
    fault: str = ""  # such as `is being deleted`


@dataclass(frozen=True, slots=True)
class ClaimUse:
    """A pod's or a template's use of a claim."""

    name: str  # empty if that follows from the name of a pod that does not exist yet
    template: Storage | None = None  # what a controller makes the claim from, if it is missing
    ephemeral: bool = False  # it is deleted with its pod


@dataclass(frozen=True, slots=True)
class Volume:
    offers: Storage
    labels: Mapping[str, str] = field(default_factory=dict)
    affinity: NodeTerms = ANYWHERE
    claim: str = ""  # the namespace/name of the claim that it is kept for
    available: bool = False
    driver: str = ""  # which may limit how many such volumes a node takes
    attaches: bool | None = False  # to a node, as a disk does. None: as its CSI driver says

    def suits(self, wants: Storage) -> bool:
        offers = self.offers
        return (
            (offers.volume_mode, offers.attributes_class)
            == (wants.volume_mode, wants.attributes_class)
            and offers.size >= wants.size
            and offers.access_modes >= wants.access_modes
            and all(each.matches(self.labels) for each in wants.selector)
        )


@dataclass(frozen=True, slots=True)
class StorageClass:
    waits_for_pod: bool  # its binding mode is WaitForFirstConsumer
    provisions: NodeTerms = ()  # where it can make a volume
    default: bool = False
    provisioner: str = ""


def bound_rules(volume: Volume, *, ephemeral: bool) -> Iterator[VolumeRule]:
    if volume.affinity != ANYWHERE:
        yield VolumeRule(volume.affinity)
    if not ephemeral and (zones := _zone_terms(volume.labels)):
        yield VolumeRule(zones)


def free_volumes(wants: Storage, in_its_class: Iterable[Volume]) -> FreeVolumes:
    free = (each for each in in_its_class if each.available and not each.claim)
    places = tuple(each.affinity for each in free if each.suits(wants))
    return FreeVolumes(wants.storage_class or "", places)


def on_selected_node(node: str, storage_class: StorageClass) -> VolumeRule:
    """A volume is being made for that node."""
    named = Requirement(NODE_NAME, "In", (node,))
    return VolumeRule(tuple((named, *term) for term in storage_class.provisions))


def _zone_terms(labels: Mapping[str, str]) -> NodeTerms:
    """A node passes if it has each of the volume's zone labels, or no zone label at all."""
    choices = []
    for key, stand_in in _ZONE_LABELS.items():
        values = tuple(each.strip() for each in labels.get(key, "").split("__"))
        if all(values):
            instead = Requirement(key, "DoesNotExist"), Requirement(stand_in, "In", values)
            choices.append([(Requirement(key, "In", values),), *([instead] if stand_in else [])])
    if not choices:
        return ()
    unlabelled = tuple(Requirement(key, "DoesNotExist") for key in _ZONE_LABELS)
    return (*(sum(terms, ()) for terms in product(*choices)), unlabelled)
