{{- define "bide.labels" -}}
app.kubernetes.io/name: bide
app.kubernetes.io/instance: {{ .Release.Namespace | quote }}
{{- end }}

{{- /* The namespace and labels of an object that is in bide's namespace. */}}
{{- define "bide.atHome" -}}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "bide.labels" . | nindent 2 }}
{{- end }}

{{- define "bide.image" -}}
{{ .Values.image | default (printf "bide:%s" .Chart.AppVersion) | quote }}
{{- end }}

{{- /* The server's ports, by name. */}}
{{- define "bide.ports" -}}
ports:
  - {name: metrics, number: 9090}
  {{- if or .Values.gate .Values.mutate }}
  - {name: gate, number: {{ int .Values.webhook.port }}}
  {{- end }}
  {{- if .Values.flyte.connector }}
  - {name: connector, number: 8000}
  {{- end }}
{{- end }}

{{- /* The server's files, by name. */}}
{{- define "bide.files" -}}
{{- $files := dict }}
{{- with .Values.policy }}{{ $_ := set $files "policy.toml" . }}{{ end }}
{{- with .Values.flyte.config }}{{ $_ := set $files "flyte.yaml" . }}{{ end }}
{{- toJson $files }}
{{- end }}

{{- /* What the server's pods and the uninstaller's have in common. */}}
{{- define "bide.podBasics" -}}
serviceAccountName: bide
{{- with .Values.imagePullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "bide.containerBasics" -}}
name: bide
image: {{ include "bide.image" . }}
resources:
  requests: {cpu: 100m, memory: {{ quote .Values.memory }}}
  limits: {cpu: "1", memory: {{ quote .Values.memory }}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
terminationMessagePolicy: FallbackToLogsOnError
{{- end }}
