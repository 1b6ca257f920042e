{{- define "node-approver.labels" -}}
app.kubernetes.io/name: node-approver
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* The metadata of an object that bears the release's name in the release's namespace. */}}
{{- define "node-approver.metadata" -}}
name: {{ .Release.Name | quote }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "node-approver.labels" . | nindent 2 }}
{{- end }}

{{/*
A role and its binding to the service account. Takes `root`, `rules`, and optionally `suffix` and
`namespace`; without a namespace the role is cluster-wide.
*/}}
{{- define "node-approver.grant" }}
{{- $kind := ternary "ClusterRole" "Role" (empty .namespace) }}
{{- $name := list .root.Release.Name .suffix | compact | join "-" }}
{{- $metadata := dict "name" $name "labels" (include "node-approver.labels" .root | fromYaml) }}
{{- with .namespace }}{{ $_ := set $metadata "namespace" . }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  {{- .rules | trim | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ $name | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ .root.Release.Name | quote }}
    namespace: {{ .root.Release.Namespace | quote }}
{{- end }}
