{{- $forced := eq (toString .Values.openshift) "true" }}
{{- /* Whoever may not create roles may not be allowed the look-up either. */}}
{{- $auto := and (eq (toString .Values.openshift) "auto") (dig "create" true .Values.rbac) }}
{{- if or $forced (and $auto (lookup "v1" "Namespace" "" "openshift-config-managed")) }}
{{- include "node-approver.grant" (dict "root" . "suffix" "kubelet-ca" "namespace" "openshift-config-managed" "rules" (include "node-approver.rules.configmaps" (list "csr-controller-ca" "kubelet-serving-ca"))) }}
{{- end }}
{{- if and .Values.hostNetwork (or $forced (and $auto (.Capabilities.APIVersions.Has "security.openshift.io/v1"))) }}
{{- include "node-approver.grant" (dict "root" . "suffix" "host-network" "namespace" .Release.Namespace "rules" (include "node-approver.rules.scc" .)) }}
{{- end }}
