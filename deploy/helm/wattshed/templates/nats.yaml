{{- $nats := list . "nats" }}
{{- $files := (.Files.Glob "files/*.conf").AsConfig }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "wattshed.metadata" $nats | nindent 2 }}
data:
  {{- $files | nindent 2 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "wattshed.metadata" $nats | nindent 2 }}
spec:
  selector:
    {{- include "wattshed.selector" $nats | nindent 4 }}
  ports: [{name: nats, port: 4222}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "wattshed.metadata" $nats | nindent 2 }}
spec:
  serviceName: {{ include "wattshed.name" $nats }}
  replicas: 1
  selector:
    matchLabels:
      {{- include "wattshed.selector" $nats | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "wattshed.selector" $nats | nindent 8 }}
      annotations:
        checksum/config: {{ sha256sum $files }}
    spec:
      {{- include "wattshed.podSecurity" . | nindent 6 }}
      automountServiceAccountToken: false
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      containers:
        - name: nats
          image: {{ quote .Values.nats.image }}
          command: [nats-server, --config, /etc/nats/nats.conf]
          {{- include "wattshed.containerSecurity" . | nindent 10 }}
          env:
            - {name: NATS_LISTEN, value: '"0.0.0.0:4222"'}
            - {name: NATS_MONITOR, value: '"0.0.0.0:8222"'}
            - {name: NATS_STORE_DIR, value: '"/data"'}
            {{- range splitList " " (include "wattshed.users" .) }}
            - name: {{ upper . }}_PASSWORD
              valueFrom:
                secretKeyRef: {name: {{ include "wattshed.secret" $ }}, key: {{ . }}}
            {{- end }}
          ports: [{name: nats, containerPort: 4222}]
          readinessProbe:
            httpGet: {path: /healthz, port: 8222}
          resources: {{ toJson .Values.nats.resources }}
          volumeMounts:
            - {name: config, mountPath: /etc/nats, readOnly: true}
            - {name: data, mountPath: /data}
      volumes:
        - name: config
          configMap: {name: {{ include "wattshed.name" $nats }}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.nats.storageClassName }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ quote .Values.nats.storage }}}
