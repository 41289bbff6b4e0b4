{{- if not .Values.existingSecret }}
{{- $before := (lookup "v1" "Secret" .Release.Namespace (include "wattshed.secret" .)).data | default dict }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "wattshed.metadata" (list . "passwords") | nindent 2 }}
data:
  {{- /* nats-server reads a password as a configuration value, so it must not start with a digit. */}}
  {{- range append (splitList " " (include "wattshed.users" .)) "console-token" }}
  {{ . }}: {{ get $before . | default (printf "p%s" (randAlphaNum 40) | b64enc) }}
  {{- end }}
{{- end }}
