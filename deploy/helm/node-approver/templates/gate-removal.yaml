{{- /*
Runs before the gate goes. Kubernetes would then approve what has been parked behind it, also for
a token that has long been deleted. A fleet takes its gates out, or those clusters' joins would stop.
*/}}
{{- $isFleet := eq (include "node-approver.mode" .) "fleet" }}
{{- $hook := "" }}
{{- if $isFleet }}
  {{- $mayHaveGates := or (include "node-approver.client" . | fromYaml).unknownHosts .Values.existingConfigMap .Values.fleet.configMap }}
  {{- if and $mayHaveGates (eq (toString (.Values.gate | default dict).enabled) "false") }}
    {{- fail "gate.enabled does not apply to a fleet, which gates each cluster whose configuration has client.unknownHosts; leave that key out instead" }}
  {{- end }}
  {{- if and $mayHaveGates (not (include "node-approver.isDryRun" .)) }}{{ $hook = "pre-delete" }}{{ end }}
{{- else if not (include "node-approver.gate.whyOff" .) }}
  {{- $hook = "pre-delete" }}
{{- else if eq (include "node-approver.gate.owner" .) "ours" }}
  {{- $hook = "pre-upgrade" }}
{{- end }}
{{- if $hook }}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ .Release.Name | trunc 50 | trimSuffix "-" }}-gate-removal
  namespace: {{ .Release.Namespace | quote }}
  annotations:
    helm.sh/hook: {{ $hook }}
    # After the preflight, which may yet stop the upgrade.
    helm.sh/hook-weight: "1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  # Where no pod can start, Helm fails in this time, and the gate stays.
  activeDeadlineSeconds: 120
  backoffLimit: 2
  template:
    metadata:
      labels:
        {{- merge (dict "app.kubernetes.io/name" "node-approver-gate-removal") (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      restartPolicy: Never
      {{- include "node-approver.pod" (dict "root" . "configMap" (.Values.existingConfigMap | default (print .Release.Name "-config"))) | nindent 6 }}
      containers:
        - name: node-approver
          {{- if $isFleet }}
          {{- include "node-approver.run" (dict "root" . "port" .Values.port "argument" "--remove-gates") | nindent 10 }}
          {{- else }}
          {{- include "node-approver.container" . | nindent 10 }}
          args: [deny-parked, --namespace={{ .Release.Namespace }}]
          {{- include "node-approver.env" . | nindent 10 }}
          {{- end }}
{{- end }}
