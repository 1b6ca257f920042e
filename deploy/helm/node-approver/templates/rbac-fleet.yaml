{{- define "node-approver.rules.fleet" }}
- apiGroups: [cluster.x-k8s.io]
  resources: [clusters, machines]
  verbs: [get, list, watch]
- apiGroups: [bootstrap.cluster.x-k8s.io]
  resources: [kubeadmconfigs]
  verbs: [list, watch]
# It asks for one Secret by name for each Cluster. docs/fleet.md says how to grant just those.
- apiGroups: [""]
  resources: [secrets]
  verbs: [list, watch]
{{- end }}
{{- if and (eq (include "node-approver.mode" .) "fleet") (not .Values.fleet.secretName) }}
{{- include "node-approver.grant" (dict "root" . "anyMode" true "suffix" "fleet" "namespace" .Values.fleet.namespace "rules" (include "node-approver.rules.fleet" .)) }}
{{- end }}
