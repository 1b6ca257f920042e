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

{{/* Not empty if DeclaredHosts are wanted. Whoever may not create roles may not create CRDs either. */}}
{{- define "node-approver.declaredHosts" -}}
{{- $wanted := dig "declaredHosts" "auto" .Values.AsMap | toString }}
{{- if or (eq $wanted "true") (and (eq $wanted "auto") (dig "create" true .Values.rbac) (eq (include "node-approver.mode" .) "cluster")) }}true{{ end }}
{{- end }}

{{/* Values that `helm upgrade --reuse-values` carries over may lack this key. */}}
{{- define "node-approver.mode" -}}
{{- .Values.mode | default "cluster" }}
{{- end }}

{{/*
Not empty if an entry of `machines` is read with the pod's own rights. Takes `root` and `entry`.
A fleet has those from rbac-fleet.yaml.
*/}}
{{- define "node-approver.isReadHere" -}}
{{- $mode := include "node-approver.mode" .root }}
{{- $kubeconfig := .entry.kubeconfig | default (ternary "in-cluster" "" (eq $mode "cluster")) }}
{{- if and (eq $kubeconfig "in-cluster") (ne $mode "fleet") }}true{{ end }}
{{- end }}

{{/* Not empty if a DaemonSet installs the agent. */}}
{{- define "node-approver.installsAgent" -}}
{{- if dig "install" false (.Values.agent | default dict) }}true{{ end }}
{{- end }}

{{/* Not empty if the pods use the host's network. */}}
{{- define "node-approver.hostNetwork" -}}
{{- if and .Values.hostNetwork (eq (include "node-approver.mode" .) "cluster") }}true{{ end }}
{{- end }}

{{/*
A role and its binding. Takes `root`, `rules`, and optionally `suffix`, `namespace` and `subjects`.
Without a namespace the role is cluster-wide, and without subjects it is the service account's.
An approver for other clusters gets only those with `anyMode`.
*/}}
{{- define "node-approver.grant" }}
{{- $release := .root.Release }}
{{- $kind := ternary "ClusterRole" "Role" (empty .namespace) }}
{{- $name := list $release.Name .suffix | compact | join "-" }}
{{- /* A release's name is unique only within its namespace. The usual one goes without saying. */}}
{{- if not (has $release.Namespace (list .namespace "node-approver")) }}
{{- $name = print $release.Namespace ":" $name }}
{{- end }}
{{- $metadata := dict "name" $name "labels" (include "node-approver.labels" .root | fromYaml) }}
{{- with .namespace }}{{ $_ := set $metadata "namespace" . }}{{ end }}
{{- $account := dict "kind" "ServiceAccount" "name" $release.Name "namespace" $release.Namespace }}
{{- $subjects := ternary .subjects (list $account) (hasKey . "subjects") }}
{{- /* Values that `helm upgrade --reuse-values` carries over may lack this key. */}}
{{- if and (dig "create" true .root.Values.rbac) (or .anyMode (eq (include "node-approver.mode" .root) "cluster")) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  {{- .rules | trim | nindent 2 }}
{{- if $subjects }}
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
  {{- toYaml $subjects | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}
