{{- if or (dig "enabled" false (.Values.agent | default dict)) (include "node-approver.installsAgent" .) }}
{{- /* The approver knows this identity by its name, and gives it nothing without a proof. */}}
{{- $account := dict "kind" "ServiceAccount" "name" "node-approver-agent" "namespace" .Release.Namespace -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $account.name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "node-approver.labels" . | nindent 4 }}
---
# The cluster fills in a token that does not expire. Deleting this Secret revokes it.
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: {{ $account.name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "node-approver.labels" . | nindent 4 }}
  annotations:
    kubernetes.io/service-account.name: {{ $account.name }}
{{- include "node-approver.grant" (dict "root" . "suffix" "agent" "subjects" (list $account) "rules" (include "node-approver.rules.asking" .)) }}
{{- end }}
