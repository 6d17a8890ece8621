apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: bide
  {{- include "bide.atHome" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "bide.labels" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 9090}]
      {{- with .Values.metricsFrom }}
      from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: {{ quote . }}}
      {{- end }}
    {{- if or .Values.gate .Values.mutate }}
    - ports: [{port: {{ int .Values.webhook.port }}}]
      {{- with .Values.webhook.from }}
      from:
        {{- range . }}
        - ipBlock: {cidr: {{ quote . }}}
        {{- end }}
        - podSelector:
            matchLabels:
              {{- include "bide.labels" $ | nindent 14 }}
      {{- end }}
    {{- end }}
    {{- if .Values.flyte.connector }}
    - ports: [{port: 8000}]
      from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: {{ quote .Values.flyte.propellerNamespace }}}
          podSelector:
            {{- with .Values.flyte.propellerLabels }}
            matchLabels: {{ toJson . }}
            {{- else }}
            matchExpressions:
              - {key: app.kubernetes.io/name, operator: In, values: [flytepropeller, flyte-binary]}
            {{- end }}
    {{- end }}
{{- range (include "bide.ports" . | fromYaml).ports }}
---
apiVersion: v1
kind: Service
metadata:
  name: bide-{{ .name }}
  {{- include "bide.atHome" $ | nindent 2 }}
spec:
  selector:
    {{- include "bide.labels" $ | nindent 4 }}
  ports:
    - {name: {{ .name }}, port: {{ int .number }}, targetPort: {{ .name }}}
{{- end }}
