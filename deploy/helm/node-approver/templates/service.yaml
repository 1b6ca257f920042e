apiVersion: v1
kind: Service
metadata:
  {{- include "node-approver.metadata" . | nindent 2 }}
spec:
  # Only for finding the pods to scrape, the unready ones above all.
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "node-approver.labels" . | nindent 4 }}
  ports:
    - {name: http, port: {{ .Values.port }}, targetPort: http}
