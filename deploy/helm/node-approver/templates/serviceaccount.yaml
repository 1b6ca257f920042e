apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "node-approver.metadata" . | nindent 2 }}
