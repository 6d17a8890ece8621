{{- /* Its pod lacks the server's labels, so that no Service sends it a call. */}}
{{- if .Values.mutate }}
apiVersion: batch/v1
kind: Job
metadata:
  name: bide-uninstall
  {{- include "bide.atHome" . | nindent 2 }}
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 2
  template:
    spec:
      {{- include "bide.podBasics" . | nindent 6 }}
      restartPolicy: Never
      containers:
        - {{- include "bide.containerBasics" . | nindent 10 }}
          command: [bide, uninstall]
          args: [--keep-objects, "--bide-namespace={{ .Release.Namespace }}"]
{{- end }}
