{{- /*
Volcano's scheduler used to create these. Ascend Operator fails a job whose Queue is missing, and
Volcano's controller looks for each Queue's parent. Once made they are the administrator's, so an
upgrade leaves them out, and `keep` stops Helm from deleting them.
*/}}
{{- $api := "scheduling.volcano.sh/v1beta1" }}
{{- if and .Values.createQueues (.Capabilities.APIVersions.Has (print $api "/Queue")) }}
{{- range list "root" "default" }}
{{- if not (lookup $api "Queue" "" .) }}
---
apiVersion: {{ $api }}
kind: Queue
metadata:
  name: {{ . }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  weight: 1
  reclaimable: {{ eq . "default" }}
{{- end }}
{{- end }}
{{- end }}
