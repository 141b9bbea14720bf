{{- /* RBAC grants whole objects. These policies narrow our own accounts to fields and names. */}}

{{- /* Takes (list $ NAME COMPONENTS TEMPLATE), where the template holds the rest of the spec. */}}
{{- define "npusched.policy" }}
{{- $root := first . }}
{{- $name := printf "%s-%s" $root.Release.Name (index . 1) }}
{{- $users := list }}
{{- range index . 2 }}
{{- $users = append $users (printf "system:serviceaccount:%s:%s-%s" $root.Release.Namespace $root.Release.Name .) }}
{{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "npusched.labels" $root | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConditions:
    - name: our-account
      expression: {{ print "request.userInfo.username in " (toJson $users) | squote }}
  {{- include (last .) $root | trim | nindent 2 }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "npusched.labels" $root | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}

{{- define "npusched.policy.pods" }}
matchConstraints:
  resourceRules:
    - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods]}
validations:
  - expression: object.spec == oldObject.spec
    reason: Forbidden
    message: npusched may not change a pod's spec
{{- end }}

{{- define "npusched.policy.workloads" }}
matchConstraints:
  resourceRules:
    - apiGroups: [apps, batch]
      apiVersions: [v1]
      operations: [UPDATE]
      resources: [deployments, replicasets, statefulsets, jobs]
validations:
  - expression: object.spec.template.spec == oldObject.spec.template.spec
    reason: Forbidden
    message: npusched may not change what a workload's pods run
{{- end }}

{{- define "npusched.policy.nodes" }}
matchConstraints:
  resourceRules:
    - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes]}
variables:
  - {name: new, expression: "has(object.metadata.labels) ? object.metadata.labels : {}"}
  - {name: old, expression: "has(oldObject.metadata.labels) ? oldObject.metadata.labels : {}"}
  - {name: newTaints, expression: "has(object.spec.taints) ? object.spec.taints : []"}
  - {name: oldTaints, expression: "has(oldObject.spec.taints) ? oldObject.spec.taints : []"}
validations:
  - expression: >-
      variables.new.all(k, k.startsWith('npusched.io/') ||
      (k in variables.old && variables.old[k] == variables.new[k])) &&
      variables.old.all(k, k.startsWith('npusched.io/') || k in variables.new) &&
      variables.newTaints.filter(t, !t.key.startsWith('npusched.io/')) ==
      variables.oldTaints.filter(t, !t.key.startsWith('npusched.io/'))
    reason: Forbidden
    message: npusched may change only a node's npusched.io/ labels and taints
{{- end }}

{{- define "npusched.policy.configMaps" }}
matchConstraints:
  resourceRules:
    - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE, DELETE], resources: [configmaps]}
variables:
  - {name: name, expression: "(object != null ? object : oldObject).metadata.name"}
  - {name: atHome, expression: "request.namespace == '{{ .Release.Namespace }}'"}
validations:
  # The settings and the weighers are code that runs with both accounts' rights.
  - expression: >-
      request.userInfo.username.endsWith('-scheduler') ? variables.name == 'npusched-schedule' :
      variables.name.startsWith('reset-config-') || variables.name.startsWith('fault-config-') ||
      (request.namespace + '/' + variables.name) in ['mindx-dl/job-reschedule-reason',
      'volcano-system/vcjob-fault-npu-cm', 'volcano-system/tor-share-cm'] ||
      (variables.atHome &&
      !(variables.name in ['{{ .Release.Name }}-config', '{{ include "npusched.weighers" . }}']))
    reason: Forbidden
    message: npusched may write only its own state and the ConfigMaps that it publishes
{{- end }}

{{- if and .Values.admissionPolicy.enabled (.Capabilities.APIVersions.Has "admissionregistration.k8s.io/v1/ValidatingAdmissionPolicy") }}
{{- include "npusched.policy" (list . "own-pod-edits" (list "operator") "npusched.policy.pods") }}
{{- include "npusched.policy" (list . "own-config-maps" (list "scheduler" "operator") "npusched.policy.configMaps") }}
{{- include "npusched.policy" (list . "own-workload-edits" (list "operator") "npusched.policy.workloads") }}
{{- include "npusched.policy" (list . "own-node-edits" (list "operator") "npusched.policy.nodes") }}
{{- end }}
