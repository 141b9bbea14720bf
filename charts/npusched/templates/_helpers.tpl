{{- define "npusched.labels" -}}
app.kubernetes.io/name: npusched
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* This and the next two take (list $ COMPONENT). */}}
{{- define "npusched.selector" -}}
{{ include "npusched.labels" (first .) }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "npusched.metadata" -}}
name: {{ (first .).Release.Name }}-{{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "npusched.selector" . | nindent 2 }}
{{- end }}

{{/* A Deployment, up to its containers. */}}
{{- define "npusched.deployment" -}}
{{- $root := first . }}
{{- $values := $root.Values -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "npusched.metadata" . | nindent 2 }}
spec:
  replicas: {{ (get $values (last .)).replicas }}
  selector:
    matchLabels:
      {{- include "npusched.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "npusched.selector" . | fromYaml) $values.podLabels | toYaml | nindent 8 }}
      annotations:
        npusched.io/config-checksum: {{ include "npusched.readAtStart" $root | sha256sum | quote }}
        {{- with $values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ $root.Release.Name }}-{{ last . }}
      {{- range $key := list "priorityClassName" "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $values $key }}
      {{- dict $key . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      {{- if not $values.affinity }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- include "npusched.selector" . | nindent 20 }}
      {{- end }}
      securityContext:
        {{- toYaml $values.podSecurityContext | nindent 8 }}
      volumes:
        - name: config
          configMap: {name: {{ $root.Release.Name }}-config}
        - name: tmp
          emptyDir: {sizeLimit: 16Mi}
        {{- with include "npusched.weighers" $root }}
        - name: weighers
          configMap: {name: {{ . | quote }}}
        {{- end }}
        {{- with $values.prometheusSecret }}
        - name: prometheus
          secret: {secretName: {{ . | quote }}}
        {{- end }}
{{- end }}

{{/* What takes a restart to change. The daemons follow every other setting as they run. */}}
{{- define "npusched.readAtStart" -}}
{{- $settings := .Values.settings | default dict }}
{{- range list "watchTimeoutSeconds" "hardware" }}{{ get $settings . | toJson }}{{ end }}
{{- range $section, $key := dict "health" "source" "barrier" "maxSeconds" "limits" "bodyBytes" "tor" "nslbVersion" }}
{{- get (get $settings $section | default dict) $key | toJson }}
{{- end }}
{{- toJson (list .Chart.Version .Values.schedulerNames .Values.customWeighers) }}
{{- end }}

{{/* The name of the ConfigMap with custom weighers, if there is one. */}}
{{- define "npusched.weighers" -}}
{{- with .Values.customWeighers }}
{{- if and .files .existingConfigMap }}
{{- fail "customWeighers has both files and existingConfigMap. Set only one." }}
{{- end }}
{{- if .files }}{{ $.Release.Name }}-weighers{{ else }}{{ .existingConfigMap }}{{ end }}
{{- end }}
{{- end }}

{{- define "npusched.confinement" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
terminationMessagePolicy: FallbackToLogsOnError
{{- end }}

{{/* What the extender's and the operator's containers share. */}}
{{- define "npusched.daemon" -}}
image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
imagePullPolicy: {{ .Values.image.pullPolicy }}
ports:
  - {name: metrics, containerPort: 8080}
# Losing the API server makes a daemon unready. A restart would not help, so it stays live.
livenessProbe:
  httpGet: {path: /healthz, port: metrics}
  timeoutSeconds: 5
  failureThreshold: 6
readinessProbe:
  httpGet: {path: /readyz, port: metrics}
  periodSeconds: 5
  timeoutSeconds: 5
{{ include "npusched.confinement" . }}
volumeMounts:
  - {name: config, mountPath: /etc/npusched, readOnly: true}
  - {name: tmp, mountPath: /tmp}
{{- if .Values.prometheusSecret }}
  - {name: prometheus, mountPath: /etc/prometheus-login, readOnly: true}
{{- end }}
{{- if include "npusched.weighers" . }}
  - {name: weighers, mountPath: /opt/weighers, readOnly: true}
env:
  - {name: PYTHONPATH, value: /opt/weighers}
{{- end }}
{{- end }}
