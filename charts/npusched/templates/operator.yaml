{{ include "npusched.deployment" (list . "operator") }}
      containers:
        - name: operator
          args:
            - operator
            - --listen=0.0.0.0:8080
            - --config=/etc/npusched/settings.yaml
            - --log-level={{ .Values.logLevel }}
            {{- if .Values.operator.dryRun }}
            - --dry-run
            {{- end }}
          {{- include "npusched.daemon" . | nindent 10 }}
          resources:
            {{- toYaml .Values.operator.resources | nindent 12 }}
