{{- if include "node-approver.declaredHosts" . }}
{{- $name := "declaredhosts.node-approver.io" }}
{{- /* All releases in a cluster share it, and the first owns it. */}}
{{- $found := lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" $name }}
{{- $owner := dig "metadata" "annotations" dict $found }}
{{- $isOurs := and (eq (get $owner "meta.helm.sh/release-name") .Release.Name) (eq (get $owner "meta.helm.sh/release-namespace") .Release.Namespace) }}
{{- if or (not $found) $isOurs }}
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: {{ $name }}
  labels:
    {{- include "node-approver.labels" . | nindent 4 }}
  annotations:
    # Deleting it would delete every host.
    helm.sh/resource-policy: keep
spec:
  {{- .Files.Get "files/declaredhosts.yaml" | trim | nindent 2 }}
{{- end }}
{{- $tokens := dict "apiGroup" "rbac.authorization.k8s.io" "kind" "Group" "name" "system:bootstrappers:node-approver:host" }}
{{- include "node-approver.grant" (dict "root" . "suffix" "host-tokens" "rules" (include "node-approver.rules.joining" .) "subjects" (list $tokens)) }}
{{- include "node-approver.grant" (dict "root" . "suffix" "host-tokens" "namespace" "kube-system" "rules" (include "node-approver.rules.kubeadm" .) "subjects" (list $tokens)) }}
{{- end }}
