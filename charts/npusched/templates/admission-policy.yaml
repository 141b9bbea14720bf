{{- if include "npusched.hasPolicies" . }}
{{- $scheduler := printf "system:serviceaccount:%s:%s-scheduler" .Release.Namespace .Release.Name }}
{{- $isChipKey := "(k.startsWith('huawei.com/Ascend') || k.startsWith('huawei.com/npu') || k in ['predicate-time', 'npusched.io/admitted-to', 'npusched.io/admitted-for'])" }}
# The device plugin hands a pod whichever chips its annotations name, even those of another pod.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ .Release.Name }}-chip-annotations
  labels:
    {{- include "npusched.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [pods, pods/status]
  matchConditions:
    - name: has-chip-annotations
      expression: >-
        [object, oldObject].exists(pod, pod != null && has(pod.metadata.annotations) &&
        pod.metadata.annotations.exists(k, {{ $isChipKey }}))
  variables:
    - name: before
      expression: >-
        oldObject != null && has(oldObject.metadata.annotations) ? oldObject.metadata.annotations : {}
    - name: after
      expression: >-
        has(object.metadata.annotations) ? object.metadata.annotations : {}
    - name: changed
      expression: >-
        variables.after.exists(k, {{ $isChipKey }} &&
        !(k in variables.before && variables.before[k] == variables.after[k])) ||
        variables.before.exists(k, {{ $isChipKey }} && !(k in variables.after))
    # Our Binding overwrites what a waiting pod says of its chips. Another scheduler's does not.
    - name: binding
      expression: >-
        (has(object.spec.nodeName) && object.spec.nodeName != '') ||
        (!(object.spec.schedulerName in {{ toJson .Values.schedulerNames }}) &&
        [object.spec.containers, has(object.spec.initContainers) ? object.spec.initContainers : []]
        .exists(list, list.exists(c, has(c.resources) && has(dyn(c.resources).limits) &&
        dyn(c.resources).limits.exists(name, name.startsWith('huawei.com/')))))
    # kube-system's workload controllers create pods from tenants' templates.
    - name: forTenant
      expression: >-
        request.operation == 'CREATE' && request.userInfo.username.endsWith('-controller')
    - name: trusted
      expression: >-
        request.userInfo.username in {{ prepend .Values.admissionPolicy.trustedUsers $scheduler | toJson }} ||
        (request.userInfo.username.startsWith('system:serviceaccount:kube-system:') && !variables.forTenant) ||
        {{ include "npusched.isAdministrator" . }}
  validations:
    - expression: "!variables.changed || !variables.binding || variables.trusted"
      reason: Forbidden
      message: >-
        only the scheduler and the device plugin may set the annotations huawei.com/Ascend*,
        huawei.com/npu*, predicate-time, npusched.io/admitted-to and npusched.io/admitted-for. Leave
        them as they are, and out of new pods.
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ .Release.Name }}-chip-annotations
  labels:
    {{- include "npusched.labels" . | nindent 4 }}
spec:
  policyName: {{ .Release.Name }}-chip-annotations
  validationActions: [Deny]
{{- end }}
