"""The fields of a pod that kube-scheduler ignores, or whose rules the planner has too.

Only a pod that sets no other field may be bound without kube-scheduler. A field that a later
release of Kubernetes adds is thus taken to matter until it is listed here.
"""

from typing import Any, TypeAlias

from npu_cluster.decode.shapes import PREFERRED, REQUIRED
from npu_cluster.kube.api import Json

# A field's name, with the fields that it may have in turn. None allows any.
Fields: TypeAlias = dict[str, "Fields | None"]


def _fields(names: str = "", **nested: Fields) -> Fields:
    return {**dict.fromkeys(names.split()), **nested}


_RESOURCES = _fields("limits requests")
_SECURITY = "appArmorProfile runAsGroup runAsNonRoot runAsUser seLinuxOptions seccompProfile"
_CONTAINER = _fields(
    "args command env envFrom image imagePullPolicy lifecycle livenessProbe name readinessProbe "
    "resizePolicy restartPolicy startupProbe stdin stdinOnce terminationMessagePath "
    "terminationMessagePolicy tty volumeDevices workingDir",
    ports=_fields("containerPort hostIP hostPort name protocol"),
    resources=_RESOURCES,
    securityContext=_fields(
        f"{_SECURITY} allowPrivilegeEscalation capabilities privileged procMount "
        "readOnlyRootFilesystem"
    ),
    volumeMounts=_fields(
        "mountPath mountPropagation name readOnly recursiveReadOnly subPath subPathExpr"
    ),
)
_NODE_AFFINITY = {
    REQUIRED: _fields(nodeSelectorTerms=_fields("matchExpressions matchFields")),
    PREFERRED: None,
}
_POD_AFFINITY = {
    REQUIRED: _fields(
        "labelSelector matchLabelKeys mismatchLabelKeys namespaceSelector namespaces topologyKey"
    ),
    PREFERRED: None,
}
_POD = _fields(
    "activeDeadlineSeconds automountServiceAccountToken dnsConfig dnsPolicy enableServiceLinks "
    "hostAliases hostIPC hostNetwork hostPID hostname hostnameOverride imagePullSecrets nodeName "
    "nodeSelector os overhead preemptionPolicy priority priorityClassName readinessGates "
    "restartPolicy runtimeClassName schedulerName schedulingGates serviceAccount "
    "serviceAccountName setHostnameAsFQDN shareProcessNamespace subdomain "
    "terminationGracePeriodSeconds",
    affinity=_fields(
        nodeAffinity=_NODE_AFFINITY, podAffinity=_POD_AFFINITY, podAntiAffinity=_POD_AFFINITY
    ),
    containers=_CONTAINER,
    initContainers=_CONTAINER,
    resources=_RESOURCES,
    securityContext=_fields(
        f"{_SECURITY} fsGroup fsGroupChangePolicy seLinuxChangePolicy supplementalGroups "
        "supplementalGroupsPolicy sysctls"
    ),
    tolerations=_fields("effect key operator tolerationSeconds value"),
    topologySpreadConstraints=_fields(
        "labelSelector matchLabelKeys maxSkew minDomains nodeAffinityPolicy nodeTaintsPolicy "
        "topologyKey whenUnsatisfiable"
    ),
    volumes=_fields(
        "configMap downwardAPI ephemeral name projected secret",
        emptyDir=_fields("medium sizeLimit"),
        hostPath=_fields("path type"),
        nfs=_fields("path readOnly server"),
        persistentVolumeClaim=_fields("claimName readOnly"),
    ),
)


def has_unknown_fields(spec: Json) -> bool:
    return not _is_known(spec, _POD)


def _is_known(value: Any, known: Fields) -> bool:
    if isinstance(value, list):
        return all(_is_known(each, known) for each in value)
    if not isinstance(value, dict):
        return value is None
    return value.keys() <= known.keys() and all(
        _is_known(each, nested) for name, each in value.items() if (nested := known[name])
    )
