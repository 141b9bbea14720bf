{{/* Takes (list $ COMPONENT NAMESPACE RULES). With no namespace, the rules hold everywhere. */}}
{{- define "npusched.grant" }}
{{- $root := index . 0 }}
{{- $component := index . 1 }}
{{- $namespace := index . 2 }}
{{- $kind := ternary "ClusterRole" "Role" (empty $namespace) }}
{{- $name := printf "%s-%s" $root.Release.Name $component }}
{{- $metadata := dict "name" $name "labels" (include "npusched.selector" (list $root $component) | fromYaml) }}
{{- if $namespace }}{{ $_ := set $metadata "namespace" $namespace }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  {{- index . 3 | trim | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ $root.Release.Namespace | quote }}}
{{- end }}

{{/* Takes (list $ COMPONENT GRANTS), where each grant is (list NAMESPACE TEMPLATE). */}}
{{- define "npusched.account" }}
{{- $root := index . 0 }}
{{- $component := index . 1 -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "npusched.metadata" (list $root $component) | nindent 2 }}
{{- /* The release may live in one of the other namespaces, so rules are gathered first. */}}
{{- $rules := dict }}
{{- range index . 2 }}
{{- $_ := set $rules (first .) (print (get $rules (first .)) (include (last .) $root)) }}
{{- end }}
{{- range $namespace, $text := $rules }}
{{- include "npusched.grant" (list $root $component $namespace $text) }}
{{- end }}
{{- end }}

{{- define "npusched.rules.cache" }}
# The daemon's copy of the cluster, and its Events.
- {apiGroups: [""], resources: [pods, nodes], verbs: [get, list, watch]}
- {apiGroups: [apps], resources: [deployments, replicasets, statefulsets], verbs: [get, list, watch]}
- {apiGroups: [batch, batch.volcano.sh], resources: [jobs], verbs: [get, list, watch]}
- {apiGroups: [scheduling.volcano.sh], resources: [podgroups, queues], verbs: [get, list, watch]}
- {apiGroups: [mindxdl.gitee.com], resources: [ascendjobs], verbs: [get, list, watch]}
- {apiGroups: [kubeflow.org], resources: [pytorchjobs, tfjobs, mpijobs], verbs: [get, list, watch]}
- {apiGroups: [trainer.kubeflow.org], resources: [trainjobs], verbs: [get, list, watch]}
- {apiGroups: [ray.io], resources: [rayjobs, rayclusters], verbs: [get, list, watch]}
- {apiGroups: [kueue.x-k8s.io], resources: [workloads], verbs: [get, list, watch]}
- {apiGroups: [scheduling.x-k8s.io], resources: [podgroups], verbs: [get, list, watch]}
- {apiGroups: [scheduling.k8s.io], resources: [priorityclasses, podgroups], verbs: [get, list, watch]}
- {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [get, list, watch]}
- {apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets], verbs: [get, list, watch]}
- {apiGroups: [topology.volcano.sh], resources: [hypernodes], verbs: [list, watch]}
- {apiGroups: [resource.k8s.io], resources: [resourceslices, deviceclasses], verbs: [list, watch]}
- {apiGroups: [""], resources: [namespaces, resourcequotas], verbs: [list, watch]}
- {apiGroups: [""], resources: [persistentvolumeclaims, persistentvolumes], verbs: [get, list, watch]}
- {apiGroups: [storage.k8s.io], resources: [storageclasses, csidrivers], verbs: [list, watch]}
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
- {apiGroups: ["", events.k8s.io], resources: [events], verbs: [create, patch]}
# Checking who asks for /metrics.
- {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
- {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
{{- end }}

{{- define "npusched.rules.configMaps" }}
- {apiGroups: [""], resources: [configmaps], verbs: [list, watch]}
{{- end }}

{{- define "npusched.rules.metrics" }}
- {nonResourceURLs: [/metrics], verbs: [get]}
{{- end }}
