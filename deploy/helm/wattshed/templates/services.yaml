{{- $users := dict "kubernetes" "kubernetes" "console" "operator" }}
{{- range $name := list "allocator" "facility" "telemetry" "history" "kubernetes" "console" }}
{{- $this := list $ $name }}
{{- $values := get $.Values (eq $name "kubernetes" | ternary "frontEnd" $name) }}
{{- $port := eq $name "console" | ternary 8080 9464 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "wattshed.metadata" $this | nindent 2 }}
spec:
  replicas: {{ $values.replicas }}
  selector:
    matchLabels:
      {{- include "wattshed.selector" $this | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "wattshed.selector" $this | nindent 8 }}
    spec:
      {{- include "wattshed.podSecurity" $ | nindent 6 }}
      {{- if eq $name "kubernetes" }}
      serviceAccountName: {{ include "wattshed.name" $this }}
      {{- else }}
      automountServiceAccountToken: false
      {{- end }}
      nodeSelector: {{ toJson $.Values.nodeSelector }}
      tolerations: {{ toJson $.Values.tolerations }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "wattshed.selector" $this | nindent 14 }}
      containers:
        - name: {{ $name }}
          command:
            - wattshed
            - serve
            - {{ $name }}
            - --{{ eq $name "console" | ternary "listen" "monitor" }}=0.0.0.0:{{ $port }}
            {{- if eq $name "kubernetes" }}
            - --bind-timeout={{ $values.bindTimeout }}
            - --gang-grace={{ $values.gangGrace }}
            {{- if $.Values.observe }}
            - --observe
            {{- end }}
            {{- end }}
            {{- if $values.configSecret }}
            - --config=/etc/wattshed/telemetry.toml
            {{- end }}
          {{- include "wattshed.container" (list $ (get $users $name | default "services")) | nindent 10 }}
            {{- if eq $name "console" }}
            - name: WATTSHED_CONSOLE_TOKEN
              valueFrom:
                secretKeyRef: {name: {{ include "wattshed.secret" $ }}, key: console-token}
            {{- end }}
          ports: [{name: {{ eq $name "console" | ternary "http" "metrics" }}, containerPort: {{ $port }}}]
          {{- include "wattshed.probes" $port | nindent 10 }}
          resources: {{ toJson $values.resources }}
          {{- if eq $name "history" }}
          # Its index is a temporary file, and is rebuilt from JetStream at each start.
          volumeMounts: [{name: index, mountPath: /var/tmp}]
      volumes: [{name: index, emptyDir: {}}]
          {{- end }}
          {{- with $values.configSecret }}
          volumeMounts: [{name: config, mountPath: /etc/wattshed, readOnly: true}]
      volumes: [{name: config, secret: {secretName: {{ quote . }}}}]
          {{- end }}
{{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "wattshed.metadata" (list . "console") | nindent 2 }}
spec:
  selector:
    {{- include "wattshed.selector" (list . "console") | nindent 4 }}
  ports: [{name: http, port: 8080}]
