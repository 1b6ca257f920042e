{{- include "node-approver.grant" (dict "root" . "rules" (include "node-approver.rules.cluster" .)) }}
{{- include "node-approver.grant" (dict "root" . "namespace" .Release.Namespace "rules" (include "node-approver.rules.own" .)) }}
{{- include "node-approver.grant" (dict "root" . "suffix" "events-and-service" "namespace" "default" "rules" (include "node-approver.rules.default" .)) }}
{{- include "node-approver.grant" (dict "root" . "suffix" "heartbeats" "namespace" "kube-node-lease" "rules" (include "node-approver.rules.heartbeats" .)) }}
