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

{{/*
The cluster's version, such as 1.34.3. With neither a cluster nor --kube-version, Helm reports the
release that it was built for, whose patch number is 0. Then only the image's tag can tell.
*/}}
{{- define "npusched.kubernetes" -}}
{{- $pattern := "[0-9]+\\.[0-9]+(\\.[0-9]+)?" }}
{{- $version := regexFind $pattern .Capabilities.KubeVersion.Version }}
{{- if and (hasSuffix ".0" $version) (not (include "npusched.knowsCluster" .)) }}
{{- $version = regexFind $pattern .Values.scheduler.image.tag }}
{{- if not $version }}
{{- fail "The cluster's version decides kube-scheduler's image and the admission policies, and Helm does not know it. Pass --kube-version with its patch number, like 1.34.3. If that is 0, set scheduler.image.tag, like v1.34.0." }}
{{- end }}
{{- end }}
{{- (semver $version).String }}
{{- end }}

{{/* Non-empty if the admission policies are to be installed. */}}
{{- define "npusched.hasPolicies" -}}
{{- if and .Values.admissionPolicy.enabled (semverCompare ">=1.30.0" (include "npusched.kubernetes" .)) }}true{{ end }}
{{- end }}

{{/* CEL that says whether a request is from someone who could delete the policy anyway. */}}
{{- define "npusched.isAdministrator" -}}
authorizer.group('admissionregistration.k8s.io').resource('validatingadmissionpolicies').check('delete').allowed()
{{- end }}
