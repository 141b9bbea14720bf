{{- $version := include "npusched.kubernetes" . }}
{{- if regexMatch "GenericWorkload *= *(?i:t|1)" (join " " .Values.scheduler.extraArgs) }}
{{- fail "scheduler.extraArgs turns on GenericWorkload, with which kube-scheduler would try gangs by itself. Leave it off here, even if the API server has it on." }}
{{- end }}
{{- include "npusched.deployment" (list . "scheduler") }}
      containers:
        - name: extender
          args:
            - extender
            # Whoever reaches /bind can place pods, so only this pod may.
            - --listen=127.0.0.1:8888
            - --probes-listen=0.0.0.0:8080
            - --scheduler-lease={{ .Release.Namespace }}/{{ .Release.Name }}-scheduler
            - --{{ if not .Values.monitoring.authorization }}no-{{ end }}metrics-auth
            - --config=/etc/npusched/settings.yaml
            - --log-level={{ .Values.logLevel }}
          {{- include "npusched.daemon" . | nindent 10 }}
          resources:
            {{- toYaml .Values.extender.resources | nindent 12 }}
        - name: kube-scheduler
          {{- with .Values.scheduler.image }}
          image: "{{ .repository }}:{{ .tag | default (print "v" $version) }}"
          imagePullPolicy: {{ .pullPolicy }}
          {{- end }}
          command: [kube-scheduler]
          args:
            - --config=/etc/npusched/kube-scheduler.yaml
            - --bind-address=0.0.0.0
            - --secure-port=10259
            - --authentication-skip-lookup
            {{- range .Values.scheduler.extraArgs }}
            - {{ quote . }}
            {{- end }}
          ports:
            - {name: https, containerPort: 10259}
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 5
            timeoutSeconds: 5
          {{- include "npusched.confinement" . | nindent 10 }}
          volumeMounts:
            - {name: config, mountPath: /etc/npusched, readOnly: true}
          resources:
            {{- toYaml .Values.scheduler.resources | nindent 12 }}
