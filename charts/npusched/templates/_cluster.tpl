{{/* What the chart can know of its cluster, and the objects there that are not only ours. */}}

{{/* Non-empty if Helm knows the cluster's kinds: it is connected, or Argo CD has passed them. */}}
{{- define "npusched.knowsCluster" -}}
{{- if .Capabilities.APIVersions.Has "apps/v1/Deployment" }}true{{ end }}
{{- end }}

{{/* Annotations that keep Helm, Argo CD and Flux from ever deleting an object. */}}
{{- define "npusched.neverDeleted" -}}
helm.sh/resource-policy: keep
argocd.argoproj.io/sync-options: Prune=false,Delete=false
argocd.argoproj.io/compare-options: IgnoreExtraneous
kustomize.toolkit.fluxcd.io/prune: disabled
{{- end }}
