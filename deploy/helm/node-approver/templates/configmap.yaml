{{- if not .Values.existingConfigMap -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-config
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "node-approver.labels" . | nindent 4 }}
data:
  config.yaml: |
    {{- toYaml .Values.config | nindent 4 }}
  {{- range $name, $text := omit (.Values.configFiles | default dict) "config.yaml" }}
  {{ quote $name }}: {{ quote $text }}
  {{- end }}
{{- end }}
