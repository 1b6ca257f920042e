{{- /* GKE admits pods of a system priority class only where a quota covers that class. */}}
{{- $wanted := dig "resourceQuota" "auto" .Values.AsMap | toString }}
{{- $needed := and (contains "-gke." .Capabilities.KubeVersion.GitVersion) (hasPrefix "system-" (toString .Values.priorityClassName)) (ne .Release.Namespace "kube-system") }}
{{- if and .Values.priorityClassName (or (eq $wanted "true") (and (eq $wanted "auto") $needed)) }}
apiVersion: v1
kind: ResourceQuota
metadata:
  {{- include "node-approver.metadata" . | nindent 2 }}
spec:
  # It is there to permit, not to limit.
  hard: {pods: "1000"}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [{{ quote .Values.priorityClassName }}]}
{{- end }}
