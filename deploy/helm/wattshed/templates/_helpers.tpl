{{/* Most of these take a list: the root context, and then a component's or a user's name. */}}

{{- define "wattshed.users" -}}
services operator controller observer meters kubernetes agents
{{- end }}

{{- define "wattshed.name" -}}
{{ (first .).Release.Name | trunc 40 | trimSuffix "-" }}-{{ last . }}
{{- end }}

{{- define "wattshed.secret" -}}
{{ .Values.existingSecret | default (include "wattshed.name" (list . "passwords")) }}
{{- end }}

{{- define "wattshed.selector" -}}
app.kubernetes.io/name: wattshed
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "wattshed.clusterMetadata" -}}
name: {{ include "wattshed.name" . }}
labels:
  {{- include "wattshed.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{- define "wattshed.metadata" -}}
namespace: {{ (first .).Release.Namespace | quote }}
{{ include "wattshed.clusterMetadata" . }}
{{- end }}

{{- define "wattshed.podSecurity" -}}
imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
enableServiceLinks: false  # they would be read as WATTSHED_ settings
{{- with .Values.priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "wattshed.containerSecurity" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* The start of a container that logs in as this user. It ends within the list `env`. */}}
{{- define "wattshed.container" -}}
{{- $root := first . -}}
{{- $image := $root.Values.image -}}
image: {{ printf "%s:%v" $image.repository ($image.tag | default $root.Chart.AppVersion) | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
{{ include "wattshed.containerSecurity" . }}
env:
  - name: BUS_PASSWORD
    valueFrom:
      secretKeyRef: {name: {{ include "wattshed.secret" $root }}, key: {{ last . }}}
  - name: WATTSHED_NATS
    value: nats://{{ last . }}:$(BUS_PASSWORD)@{{ include "wattshed.name" (list $root "nats") }}:4222
{{- end }}

{{- define "wattshed.probes" -}}
startupProbe:
  httpGet: {path: /healthz, port: {{ . }}}
  periodSeconds: 2
  failureThreshold: 60
livenessProbe:
  httpGet: {path: /healthz, port: {{ . }}}
  timeoutSeconds: 10
  failureThreshold: 6
readinessProbe:
  httpGet: {path: /readyz, port: {{ . }}}
  timeoutSeconds: 5
{{- end }}
