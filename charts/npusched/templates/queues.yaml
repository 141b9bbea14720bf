{{- /*
Volcano's scheduler used to create these. Ascend Operator fails a job whose Queue is missing, and
Volcano's controller looks for each Queue's parent. Once made they are the administrator's, so an
upgrade leaves them out. Under Argo CD `lookup` finds nothing, not even kube-system, and they may
well exist: there they get no spec, which every sync would write over the administrator's.
*/}}
{{- $api := "scheduling.volcano.sh/v1beta1" }}
{{- if and .Values.createQueues (include "npusched.knowsCluster" .) (.Capabilities.APIVersions.Has (print $api "/Queue")) }}
{{- range list "root" "default" }}
{{- if not (lookup $api "Queue" "" .) }}
---
apiVersion: {{ $api }}
kind: Queue
metadata:
  name: {{ . }}
  annotations:
    {{- include "npusched.neverDeleted" $ | nindent 4 }}
{{- if lookup "v1" "Namespace" "" "kube-system" }}
spec:
  weight: 1
  reclaimable: {{ eq . "default" }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
