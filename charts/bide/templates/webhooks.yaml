{{- /* The server fills these in. An upgrade leaves what it wrote. */}}
{{- if or .Values.gate .Values.mutate }}
apiVersion: v1
kind: Secret
metadata:
  name: bide-gate-tls
  {{- include "bide.atHome" . | nindent 2 }}
{{- end }}
{{- range $kind, $isOn := dict "Validating" .Values.gate "Mutating" .Values.mutate }}
{{- if $isOn }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: {{ $kind }}WebhookConfiguration
metadata:
  name: bide-gate.{{ $.Release.Namespace }}
  labels:
    {{- include "bide.labels" $ | nindent 4 }}
  annotations:
    admissions.enforcer/disabled: "true"
{{- end }}
{{- end }}
