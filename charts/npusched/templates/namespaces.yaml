{{- /*
Huawei's and Volcano's components live in these namespaces, where we need Roles. `lookup` finds
nothing under Argo CD, which therefore adopts them. Leaving them out there would prune the ones that
it has adopted without these annotations. No annotation stops `kubectl delete -f`, so plain
`helm template` never prints them.
*/}}
{{- if .Values.createNamespaces }}
{{- if not (include "npusched.knowsCluster" .) }}
{{- fail "Without a cluster, the chart would claim the namespaces mindx-dl and volcano-system, and deleting its objects would delete Huawei's components. First run `kubectl apply -f deploy/namespaces.yaml`, which creates both and protects them from pruning. Then set createNamespaces=false." }}
{{- end }}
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
    {{- include "npusched.neverDeleted" $ | nindent 4 }}
{{- end }}
{{- end }}
{{- end }}
