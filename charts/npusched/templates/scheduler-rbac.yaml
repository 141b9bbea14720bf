{{- define "npusched.rules.scheduler" }}
# The extender binds pods, and wakes refused ones. It can neither edit nor delete one.
- {apiGroups: [""], resources: [pods/binding], verbs: [create]}
- {apiGroups: [""], resources: [pods/status], verbs: [patch]}
# kube-scheduler's own plugins, without preemption.
- {apiGroups: [""], resources: [namespaces, services, replicationcontrollers], verbs: [list, watch]}
- apiGroups: [""]
  resources: [persistentvolumes, persistentvolumeclaims]
  verbs: [get, list, watch, update, patch]
- apiGroups: [storage.k8s.io]
  resources: [csidrivers, csinodes, csistoragecapacities, storageclasses, volumeattachments]
  verbs: [get, list, watch]
- {apiGroups: [resource.k8s.io], resources: [deviceclasses], verbs: [list, watch]}
- {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get, list, watch, update, patch]}
- {apiGroups: [resource.k8s.io], resources: [resourceclaims/status], verbs: [update, patch]}
# kube-scheduler checks who asks for its /metrics.
- {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
- {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
{{- end }}

{{- define "npusched.rules.schedulerLease" }}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [{{ .Release.Name }}-scheduler]
  verbs: [get, list, watch, update]
{{- end }}

{{- define "npusched.rules.schedule" }}
# The extender's eviction orders and reservations. RBAC cannot limit `create` to one name.
- {apiGroups: [""], resources: [configmaps], verbs: [create]}
- {apiGroups: [""], resources: [configmaps], resourceNames: [npusched-schedule], verbs: [get, update]}
{{- end }}

{{- include "npusched.account" (list . "scheduler" (list
  (list "" "npusched.rules.cache")
  (list "" "npusched.rules.scheduler")
  (list "kube-system" "npusched.rules.configMaps")
  (list "mindx-dl" "npusched.rules.configMaps")
  (list .Release.Namespace "npusched.rules.configMaps")
  (list .Release.Namespace "npusched.rules.schedule")
  (list .Release.Namespace "npusched.rules.schedulerLease")
)) }}
{{- if semverCompare ">=1.35.0-0" .Capabilities.KubeVersion.Version }}
---
# A newer kube-scheduler may watch kinds that are not listed above, and would wait for ever.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ .Release.Name }}-kube-scheduler
  labels:
    {{- include "npusched.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:kube-scheduler"}
subjects:
  - {kind: ServiceAccount, name: {{ .Release.Name }}-scheduler, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
