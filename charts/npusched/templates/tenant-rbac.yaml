{{- /* A status is written only when it changes, so only these Leases show that it is current. */ -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "npusched.metadata" (list . "liveness") | nindent 2 }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [npusched-extender, npusched-operator], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "npusched.metadata" (list . "liveness") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ .Release.Name }}-liveness}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}
