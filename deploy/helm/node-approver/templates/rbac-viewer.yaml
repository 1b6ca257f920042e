{{- /* What `doctor` and `explain` read. Not nodes/proxy: that also lets its holder run commands in pods. And no Secrets. */}}
{{- $bundles := list "csr-controller-ca" "kubelet-serving-ca" "extension-apiserver-authentication" }}
{{- with dig "kubeletCA" "configMap" "name" "" .Values.config }}{{ $bundles = append $bundles . }}{{ end }}
{{- $everywhere := print
  (include "node-approver.rules.reading" .)
  (include "node-approver.rules.service" .)
  (include "node-approver.rules.heartbeats" .)
  (include "node-approver.rules.warnings" .)
  (include "node-approver.rules.configmaps" $bundles)
  (include "node-approver.rules.inventories" (include "node-approver.inventories" . | fromYaml)) }}
{{- $own := print (include "node-approver.rules.records" .) (include "node-approver.rules.agents" .) }}
{{- range $namespace, $rules := dict "" $everywhere .Release.Namespace $own }}
{{- include "node-approver.grant" (dict "root" $ "suffix" "viewer" "namespace" $namespace "rules" $rules "subjects" $.Values.rbac.viewers) }}
{{- end }}
