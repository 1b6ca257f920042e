{{- with dig "kubeletCA" "configMap" dict .Values.config }}
{{- include "node-approver.grant" (dict "root" $ "suffix" "named-ca" "namespace" .namespace "rules" (include "node-approver.rules.configmaps" (list .name))) }}
{{- end }}
