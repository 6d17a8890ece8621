{{- /* The account, its roles and the policy that confines them, for the parts that are on. */}}
{{- $access := .Files.Get "files/access.yaml" | replace "RELEASE-NAMESPACE" .Release.Namespace | fromYaml }}
{{- $on := dict "always" true "gate" .Values.gate "mutate" .Values.mutate "connector" .Values.flyte.connector "jobs" .Values.argo.jobs "claims" .Values.argo.claims }}
{{- $listed := first $access.policy.spec.validations }}
{{- $writes := list $listed.expression }}
{{- $conditions := list }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: bide
  {{- include "bide.atHome" . | nindent 2 }}
{{- range $access.parts }}
{{- if get $on .when }}
{{- $writes = concat $writes .writes }}
{{- $conditions = concat $conditions .conditions }}
{{- range .roles }}
---
{{ toYaml . }}
{{- end }}
{{- end }}
{{- end }}
{{- $_ := set $listed "expression" (join " || " $writes) }}
{{- $_ := set $access.policy.spec "validations" (prepend $conditions $listed) }}
---
{{ toYaml $access.policy }}
---
{{ toYaml $access.binding }}
