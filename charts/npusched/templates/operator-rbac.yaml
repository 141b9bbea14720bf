{{- define "npusched.rules.operator" }}
# Restarts and preemption. A Job's pod loses its tracking finalizer before it is deleted.
- {apiGroups: [""], resources: [pods], verbs: [patch, delete]}
- {apiGroups: [""], resources: [pods/status], verbs: [patch]}
# Suspending, resuming and resizing, and stopping a service whose budget is spent.
- {apiGroups: [apps], resources: [deployments, replicasets, statefulsets], verbs: [patch]}
- {apiGroups: [batch, batch.volcano.sh], resources: [jobs], verbs: [patch]}
- {apiGroups: [kubeflow.org], resources: [pytorchjobs, tfjobs, mpijobs], verbs: [patch]}
- {apiGroups: [ray.io], resources: [rayjobs, rayclusters], verbs: [patch]}
- {apiGroups: [kueue.x-k8s.io], resources: [workloads], verbs: [patch]}
- {apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets], verbs: [patch]}
# Failing a job whose budget is spent.
- {apiGroups: [bus.volcano.sh], resources: [commands], verbs: [create]}
- {apiGroups: [kubeflow.org], resources: [pytorchjobs/status, tfjobs/status, mpijobs/status], verbs: [patch]}
- {apiGroups: [mindxdl.gitee.com], resources: [ascendjobs/status], verbs: [patch]}
- {apiGroups: [jobset.x-k8s.io], resources: [jobsets/status], verbs: [patch]}
# Controllers create no pods until a scheduler admits their PodGroup.
- {apiGroups: [scheduling.volcano.sh], resources: [podgroups, podgroups/status, queues/status], verbs: [patch]}
- {apiGroups: [scheduling.k8s.io], resources: [podgroups/status], verbs: [patch]}
# Pressure labels and drains.
- {apiGroups: [""], resources: [nodes], verbs: [patch]}
- {apiGroups: [""], resources: [namespaces], resourceNames: [{{ .Release.Namespace | quote }}], verbs: [get]}
# reset-config-<job> and fault-config-<job>, in each job's namespace. RBAC cannot match a prefix.
- {apiGroups: [""], resources: [configmaps], verbs: [get, create, update]}
# Each namespace's status, which is written again if it is edited, and deleted once it is empty.
- {apiGroups: [""], resources: [configmaps], resourceNames: [npusched-status], verbs: [list, watch, delete]}
{{- end }}

{{- define "npusched.rules.state" }}
- {apiGroups: [""], resources: [configmaps], verbs: [delete]}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create, list, watch]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [npusched-operator], verbs: [get, update]}
{{- if dig "nodeCheck" "template" dict (.Values.settings | default dict) }}
# The pods of node checks.
- {apiGroups: [""], resources: [pods], verbs: [create]}
{{- end }}
{{- end }}

{{- define "npusched.rules.heartbeats" }}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, watch]}
{{- end }}

{{- include "npusched.account" (list . "operator" (list
  (list "" "npusched.rules.cache")
  (list "" "npusched.rules.operator")
  (list "kube-system" "npusched.rules.configMaps")
  (list "mindx-dl" "npusched.rules.configMaps")
  (list "volcano-system" "npusched.rules.configMaps")
  (list "kube-node-lease" "npusched.rules.heartbeats")
  (list .Release.Namespace "npusched.rules.configMaps")
  (list .Release.Namespace "npusched.rules.state")
)) }}
