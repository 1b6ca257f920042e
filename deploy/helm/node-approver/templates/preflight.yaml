{{- /*
Before an upgrade changes anything, the new image, arguments and configuration must get ready in a
dry run. The approver is a sidecar here: the pod's one container starts, and ends at once, only
after the sidecar's startup probe has passed.
*/}}
{{- $preflight := .Values.preflight | default dict }}
{{- $enabled := dig "enabled" "auto" $preflight | toString }}
{{- $hasSidecars := semverCompare ">=1.29.0-0" .Capabilities.KubeVersion.Version }}
{{- $auto := and (eq $enabled "auto") .Release.IsUpgrade $hasSidecars (include "node-approver.replicas" . | int) }}
{{- if or (eq $enabled "true") (and $auto (include "node-approver.available" . | int)) }}
{{- $name := print .Release.Name "-preflight" }}
{{- $port := dig "port" (add .Values.port 2) $preflight }}
{{- /* A port that the running pods don't have is one more thing to try. */}}
{{- with (lookup "apps/v1" "Deployment" .Release.Namespace .Release.Name).spec }}
{{- $isTaken := contains (printf `"containerPort":%d,` (int $.Values.port)) (toJson .template.spec.containers) }}
{{- if not (and .template.spec.hostNetwork $isTaken) }}{{ $port = $.Values.port }}{{ end }}
{{- end }}
{{- $hook := dict "helm.sh/hook" "pre-upgrade" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- if not .Values.existingConfigMap }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ quote $name }}
  namespace: {{ .Release.Namespace | quote }}
  annotations:
    helm.sh/hook-weight: "-1"
    {{- toYaml $hook | nindent 4 }}
data:
  config.yaml: |
    {{- toYaml .Values.config | nindent 4 }}
---
{{- end }}
apiVersion: v1
kind: Pod
metadata:
  name: {{ quote $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    # Not the Deployment's: the Service and the disruption budget must not count this pod.
    {{- merge (dict "app.kubernetes.io/name" "node-approver-preflight") (.Values.podLabels | default dict) | toYaml | nindent 4 }}
  annotations:
    {{- merge $hook (.Values.podAnnotations | default dict) | toYaml | nindent 4 }}
spec:
  restartPolicy: Never
  # One that is left behind gives its port back.
  activeDeadlineSeconds: 600
  {{- include "node-approver.pod" (dict "root" . "configMap" (.Values.existingConfigMap | default $name)) | nindent 2 }}
  initContainers:
    - name: node-approver
      restartPolicy: Always
      {{- include "node-approver.run" (dict "root" . "port" $port "argument" "--dry-run") | nindent 6 }}
      startupProbe:
        httpGet: {path: /readyz, port: {{ $port }}}
        periodSeconds: 2
        timeoutSeconds: 5
        failureThreshold: 150
  containers:
    - name: done
      {{- include "node-approver.container" . | nindent 6 }}
      args: [--version]
{{- end }}
