{{ include "npusched.deployment" (list . "operator") }}
      containers:
        - name: operator
          args:
            - operator
            - --listen=0.0.0.0:8080
            - --{{ if not .Values.monitoring.authorization }}no-{{ end }}metrics-auth
            - --config=/etc/npusched/settings.yaml
            - --log-level={{ .Values.logLevel }}
            {{- if .Values.operator.dryRun }}
            - --dry-run
            {{- end }}
          {{- include "npusched.daemon" . | nindent 10 }}
          resources:
            {{- toYaml .Values.operator.resources | nindent 12 }}
