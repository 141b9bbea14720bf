{{- define "npusched.rules.scheduler" }}
# The extender binds pods, and wakes refused ones. It can neither edit nor delete one.
- {apiGroups: [""], resources: [pods/binding], verbs: [create]}
- {apiGroups: [""], resources: [pods/status], verbs: [patch]}
# kube-scheduler's own plugins, without preemption. It hangs if it may not list one of these.
- {apiGroups: [""], resources: [services, replicationcontrollers], verbs: [list, watch]}
- {apiGroups: [""], resources: [persistentvolumes, persistentvolumeclaims], verbs: [get, update, patch]}
- apiGroups: [storage.k8s.io]
  resources: [csidrivers, csinodes, csistoragecapacities, storageclasses, volumeattachments]
  verbs: [get, list, watch]
- {apiGroups: [resource.k8s.io], resources: [devicetaintrules], verbs: [list, watch]}
- {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get, list, watch, update, patch]}
- {apiGroups: [resource.k8s.io], resources: [resourceclaims/status, resourceclaims/binding], verbs: [update, patch]}
# From 1.36 it makes a claim, which the pod owns, for a resource that a DeviceClass provides.
- {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [create, delete]}
- {apiGroups: [""], resources: [pods/finalizers], verbs: [update]}
{{- end }}

{{- define "npusched.rules.schedulerLease" }}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [{{ .Release.Name }}-scheduler]
  verbs: [get, list, watch, update]
{{- end }}

{{- define "npusched.rules.schedule" }}
# What the extender decides and publishes, and its sign of life. RBAC cannot limit `create` to one name.
- {apiGroups: [""], resources: [configmaps], verbs: [create]}
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [npusched-schedule, npusched-answers, npusched-settings]
  verbs: [get, update]
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [npusched-extender], verbs: [get, update]}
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
