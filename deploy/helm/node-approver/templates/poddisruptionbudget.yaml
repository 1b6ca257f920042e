{{- if and .Values.podDisruptionBudget.enabled (gt (include "node-approver.replicas" . | int) 1) -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "node-approver.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "node-approver.labels" . | nindent 6 }}
{{- end }}
