{{- /* Huawei's components read and write ConfigMaps here, so we need Roles here. */}}
{{- if .Values.createNamespaces }}
{{- range without (list "mindx-dl" "volcano-system") .Release.Namespace }}
{{- $found := lookup "v1" "Namespace" "" . }}
{{- $notes := dig "metadata" "annotations" dict $found }}
{{- $ours := and (eq (get $notes "meta.helm.sh/release-name") $.Release.Name) (eq (get $notes "meta.helm.sh/release-namespace") $.Release.Namespace) }}
{{- if or (not $found) $ours }}
---
apiVersion: v1
kind: Namespace
metadata:
  name: {{ . }}
  annotations:
    helm.sh/resource-policy: keep
{{- end }}
{{- end }}
{{- end }}
