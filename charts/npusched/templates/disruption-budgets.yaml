{{- if .Values.podDisruptionBudget.enabled }}
{{- range list "scheduler" "operator" }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "npusched.metadata" (list $ .) | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "npusched.selector" (list $ .) | nindent 6 }}
{{- end }}
{{- end }}
