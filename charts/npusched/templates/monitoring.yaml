{{- $monitoring := .Values.monitoring }}
apiVersion: v1
kind: Service
metadata:
  {{- include "npusched.metadata" (list . "metrics") | nindent 2 }}
spec:
  clusterIP: None
  # A blind daemon is unready, and that is when its metrics matter most.
  publishNotReadyAddresses: true
  selector:
    {{- include "npusched.labels" . | nindent 4 }}
  ports:
    - {name: metrics, port: 8080, targetPort: metrics}
{{- if $monitoring.authorization }}
---
# A scraper sends this account's token over plain HTTP, so the account may do nothing else.
{{ include "npusched.account" (list . "metrics" (list (list "" "npusched.rules.metrics"))) }}
{{- if or $monitoring.serviceMonitor.enabled $monitoring.tokenSecret }}
---
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  {{- include "npusched.metadata" (list . "metrics") | nindent 2 }}
  annotations:
    kubernetes.io/service-account.name: {{ .Release.Name }}-metrics
{{- end }}
{{- end }}
{{- if $monitoring.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "npusched.metadata" (list . "metrics") | nindent 2 }}
    {{- with $monitoring.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "npusched.selector" (list . "metrics") | nindent 6 }}
  endpoints:
    # The ledger's counters have a `namespace` label of their own.
    - port: metrics
      honorLabels: true
      interval: {{ $monitoring.serviceMonitor.interval }}
      {{- if $monitoring.authorization }}
      authorization:
        credentials: {name: {{ .Release.Name }}-metrics, key: token}
      {{- end }}
{{- end }}
{{- if $monitoring.alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "npusched.metadata" (list . "alerts") | nindent 2 }}
    {{- with $monitoring.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  {{- .Files.Get "files/alerts.yaml" | trim | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "npusched.metadata" (list . "dashboard") | nindent 2 }}
    {{- with $monitoring.dashboard.labels }}{{ toYaml . | nindent 4 }}{{ end }}
data:
  npusched.json: |
    {{- .Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
