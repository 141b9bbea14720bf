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

{{/* Takes (list NEW OLD KEYS). CEL that says whether two objects differ only in these keys. */}}
{{- define "npusched.sameBut" -}}
{{- $new := index . 0 }}{{ $old := index . 1 }}{{ $keys := index . 2 -}}
{{ $new }}.all(k, k in {{ $keys }} || (k in {{ $old }} && {{ $old }}[k] == {{ $new }}[k])) && {{ $old }}.all(k, k in {{ $keys }} || k in {{ $new }})
{{- end }}

{{- define "npusched.policy.pods" }}
matchConstraints:
  resourceRules:
    - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods]}
validations:
  - expression: >-
      {{ include "npusched.sameBut" (list "dyn(object.spec)" "dyn(oldObject.spec)" "['activeDeadlineSeconds']") }}
    reason: Forbidden
    message: npusched may not change a pod's spec, but for its deadline
{{- end }}

{{- define "npusched.policy.nodeChecks" }}
{{- $spec := .Values.settings.nodeCheck.template.spec }}
{{- $programs := list }}{{ $privileged := false }}{{ $sources := list "" }}
{{- range concat $spec.containers ($spec.initContainers | default list) }}
{{- $programs = append $programs (concat (list .image) (.command | default list) (.args | default list)) }}
{{- $privileged = or $privileged (dig "securityContext" "privileged" false .) }}
{{- end }}
{{- range $spec.volumes }}{{ $sources = append $sources (dig "hostPath" "path" "" .) }}{{ end }}
matchConstraints:
  resourceRules:
    - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
variables:
  - name: containers
    expression: "dyn(object.spec.containers) + (has(object.spec.initContainers) ? dyn(object.spec.initContainers) : dyn([]))"
  - {name: programs, expression: {{ toJson $programs | toJson }}}
  - {name: hostPaths, expression: {{ toJson $sources | toJson }}}
validations:
  - expression: >-
      request.namespace == '{{ .Release.Namespace }}' &&
      object.spec.?serviceAccountName.orValue('default') == '{{ $spec.serviceAccountName | default "default" }}' &&
      variables.containers.all(c,
      ([c.image] + (has(c.command) ? c.command : []) + (has(c.args) ? c.args : [])) in variables.programs &&
      ({{ $privileged }} || !c.?securityContext.?privileged.orValue(false))) &&
      (!has(object.spec.volumes) || object.spec.volumes.all(v, !has(v.hostPath) || v.hostPath.path in variables.hostPaths))
    reason: Forbidden
    message: npusched may create only the pod of nodeCheck, in its own namespace
{{- end }}

{{- define "npusched.policy.workloads" }}
matchConstraints:
  resourceRules:
    - apiGroups: [apps, batch, batch.volcano.sh, scheduling.volcano.sh, kubeflow.org, ray.io, kueue.x-k8s.io, leaderworkerset.x-k8s.io]
      apiVersions: ["*"]
      operations: [UPDATE]
      resources: ["*"]
variables:
  - {name: new, expression: "has(object.spec) ? dyn(object.spec) : dyn({})"}
  - {name: old, expression: "has(oldObject.spec) ? dyn(oldObject.spec) : dyn({})"}
  # The fields of a spec that may change. `runPolicy` and `tasks` are narrowed below.
  - name: ours
    expression: >-
      {'apps': ['replicas'],
      'batch': ['suspend', 'parallelism', 'completions', 'activeDeadlineSeconds'],
      'batch.volcano.sh': ['minAvailable', 'tasks'],
      'scheduling.volcano.sh': [''],
      'kubeflow.org': ['runPolicy'],
      'ray.io': request.resource.resource == 'rayjobs' ?
      ['activeDeadlineSeconds', 'shutdownAfterJobFinishes'] : ['suspend'],
      'kueue.x-k8s.io': ['active'],
      'leaderworkerset.x-k8s.io': ['replicas']}[request.resource.group]
  {{- range list "new" "old" }}
  - {name: {{ . }}Policy, expression: "has(variables.{{ . }}.runPolicy) ? variables.{{ . }}.runPolicy : dyn({})"}
  - {name: {{ . }}Tasks, expression: "has(variables.{{ . }}.tasks) ? variables.{{ . }}.tasks : dyn([])"}
  {{- end }}
validations:
  - expression: >-
      {{ include "npusched.sameBut" (list "variables.new" "variables.old" "variables.ours") }} &&
      {{ include "npusched.sameBut" (list "variables.newPolicy" "variables.oldPolicy" "['suspend']") }} &&
      (variables.newTasks == variables.oldTasks ||
      (size(variables.newTasks) == 1 && size(variables.oldTasks) == 1 &&
      {{ include "npusched.sameBut" (list "variables.newTasks[0]" "variables.oldTasks[0]" "['replicas', 'minAvailable']") }}))
    reason: Forbidden
    message: npusched may only suspend, resize or end a workload
{{- end }}

{{- define "npusched.policy.commands" }}
matchConstraints:
  resourceRules:
    - {apiGroups: [bus.volcano.sh], apiVersions: ["*"], operations: [CREATE], resources: [commands]}
validations:
  - expression: object.action == 'TerminateJob'
    reason: Forbidden
    message: npusched may give Volcano no command but TerminateJob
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
      request.userInfo.username.endsWith('-scheduler') ?
      variables.name in ['npusched-schedule', 'npusched-answers', 'npusched-settings'] :
      variables.name == 'npusched-status' ||
      variables.name.startsWith('reset-config-') || variables.name.startsWith('fault-config-') ||
      (request.namespace + '/' + variables.name) in ['mindx-dl/job-reschedule-reason',
      'volcano-system/vcjob-fault-npu-cm', 'volcano-system/tor-share-cm'] ||
      (variables.atHome &&
      !(variables.name in ['{{ .Release.Name }}-config', '{{ include "npusched.weighers" . }}']))
    reason: Forbidden
    message: npusched may write only its own state and the ConfigMaps that it publishes
{{- end }}

{{- if include "npusched.hasPolicies" . }}
{{- include "npusched.policy" (list . "own-pod-edits" (list "operator") "npusched.policy.pods") }}
{{- if dig "nodeCheck" "template" dict (.Values.settings | default dict) }}
{{- include "npusched.policy" (list . "own-node-checks" (list "operator") "npusched.policy.nodeChecks") }}
{{- end }}
{{- include "npusched.policy" (list . "own-config-maps" (list "scheduler" "operator") "npusched.policy.configMaps") }}
{{- include "npusched.policy" (list . "own-workload-edits" (list "operator") "npusched.policy.workloads") }}
{{- include "npusched.policy" (list . "own-commands" (list "operator") "npusched.policy.commands") }}
{{- include "npusched.policy" (list . "own-node-edits" (list "operator") "npusched.policy.nodes") }}
{{- end }}
