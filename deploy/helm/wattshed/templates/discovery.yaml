{{- if .Values.discovery.enabled }}
{{- $discovery := list . "discovery" }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "wattshed.metadata" $discovery | nindent 2 }}
data:
  telemetry.toml: |
    push_only = true

    [[meters]]
    kind = "cards"
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "wattshed.metadata" $discovery | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "wattshed.selector" $discovery | nindent 6 }}
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata:
      labels:
        {{- include "wattshed.selector" $discovery | nindent 8 }}
    spec:
      {{- include "wattshed.podSecurity" . | nindent 6 }}
      automountServiceAccountToken: false
      {{- with .Values.discovery.runtimeClassName }}
      runtimeClassName: {{ quote . }}
      {{- end }}
      nodeSelector: {{ toJson .Values.discovery.nodeSelector }}
      tolerations: {{ toJson .Values.discovery.tolerations }}
      containers:
        {{- range $name, $port := dict "discovery" 9464 "telemetry" 9465 }}
        - name: {{ $name }}
          command:
            - wattshed
            - serve
            - {{ $name }}
            {{- if eq $name "telemetry" }}
            - --config=/etc/wattshed/telemetry.toml
            {{- end }}
            - --monitor=0.0.0.0:{{ $port }}
          {{- include "wattshed.container" (list $ "agents") | nindent 10 }}
            - name: WATTSHED_NODE
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            - {name: STATE_DIRECTORY, value: /var/lib/wattshed}
            # It sees every card, and takes none from the device plugin.
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
          {{- include "wattshed.probes" $port | nindent 10 }}
          resources:
            requests: {cpu: 20m, memory: 96Mi}
          volumeMounts:
            - {name: config, mountPath: /etc/wattshed, readOnly: true}
            - {name: state, mountPath: /var/lib/wattshed}
        {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ include "wattshed.name" $discovery }}}
        - {name: state, emptyDir: {}}
{{- end }}
