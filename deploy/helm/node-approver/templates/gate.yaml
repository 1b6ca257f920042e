{{- if not (include "node-approver.gate.whyOff" .) }}
{{ .Files.Get "files/gate.yaml" }}
{{- end }}
