{{- $replicas := include "node-approver.replicas" . | int -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "node-approver.metadata" . | nindent 2 }}
spec:
  replicas: {{ $replicas }}
  strategy:
    {{- if .Values.strategy }}
    {{- toYaml .Values.strategy | nindent 4 }}
    {{- else if not (include "node-approver.hostNetwork" .) }}
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- else if and (gt $replicas 1) (or .Release.IsInstall (gt (include "node-approver.available" . | int) 1)) }}
    # Old pods free their host ports, all but one, which stays until a new pod is ready.
    type: RollingUpdate
    rollingUpdate: {maxSurge: 0, maxUnavailable: {{ sub $replicas 1 }}}
    {{- else }}
    # The new pod may need the host port of the only old one, which therefore cannot wait for it.
    # Recreate would wait for a pod on a dead node.
    type: RollingUpdate
    rollingUpdate: {maxSurge: 0, maxUnavailable: 100%}
    {{- end }}
  selector:
    matchLabels:
      {{- include "node-approver.labels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "node-approver.labels" . | nindent 8 }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- $configMap := .Values.existingConfigMap | default (print .Release.Name "-config") }}
      {{- include "node-approver.pod" (dict "root" . "configMap" $configMap) | nindent 6 }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "node-approver.labels" . | nindent 14 }}
      containers:
        - name: node-approver
          {{- include "node-approver.run" (dict "root" . "port" .Values.port "argument" (ternary "--dry-run" "" (not (empty .Values.dryRun)))) | nindent 10 }}
          livenessProbe:
            httpGet: {path: /livez, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
