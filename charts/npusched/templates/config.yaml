{{- $settings := .Values.settings | default dict }}
{{- if hasKey $settings "schedulerNames" }}
{{- fail "settings.schedulerNames is set by the chart. Use the value schedulerNames." }}
{{- end }}
{{- if ne ($settings.namespace | default .Release.Namespace) .Release.Namespace }}
{{- fail "settings.namespace is set by the chart. Use helm's --namespace." }}
{{- end }}
{{- $fixed := dict "namespace" .Release.Namespace "schedulerNames" .Values.schedulerNames }}
{{- $barrier := ($settings.barrier | default dict).maxSeconds | default 300 }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "npusched.metadata" (list . "config") | nindent 2 }}
data:
  settings.yaml: |
    {{- merge $fixed $settings | toYaml | nindent 4 }}
  # What `npusched scheduler-config` prints for these settings.
  kube-scheduler.yaml: |
    apiVersion: kubescheduler.config.k8s.io/v1
    kind: KubeSchedulerConfiguration
    clientConnection: {qps: 1000, burst: 2000}
    leaderElection:
      leaderElect: true
      resourceNamespace: {{ .Release.Namespace | quote }}
      resourceName: {{ .Release.Name }}-scheduler
      leaseDuration: 10s
      renewDeadline: 7s
      retryPeriod: 1s
    percentageOfNodesToScore: 100
    profiles:
      {{- range .Values.schedulerNames }}
      - schedulerName: {{ quote . }}
        plugins:
          filter: {disabled: [{name: NodeResourcesFit}], enabled: [{name: NodeResourcesFit}]}
          multiPoint: {disabled: [{name: DefaultPreemption}]}
      {{- end }}
    extenders:
      - urlPrefix: http://127.0.0.1:8888
        filterVerb: filter
        prioritizeVerb: prioritize
        bindVerb: bind
        weight: 200
        nodeCacheCapable: true
        ignorable: false
        httpTimeout: {{ add (ceil $barrier | int) 30 }}s
{{- with .Values.customWeighers.files }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "npusched.metadata" (list $ "weighers") | nindent 2 }}
data:
  {{- toYaml . | nindent 2 }}
{{- end }}
