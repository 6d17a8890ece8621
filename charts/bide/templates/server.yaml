{{- $files := include "bide.files" . | fromJson }}
{{- $hasWebhooks := or .Values.gate .Values.mutate }}
{{- if $files }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: bide
  {{- include "bide.atHome" . | nindent 2 }}
data: {{ toJson $files }}
---
{{- end }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: bide
  {{- include "bide.atHome" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "bide.labels" . | nindent 6 }}
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: bide
  {{- include "bide.atHome" . | nindent 2 }}
spec:
  replicas: {{ int .Values.replicas }}
  selector:
    matchLabels:
      {{- include "bide.labels" . | nindent 6 }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels:
        {{- include "bide.labels" . | nindent 8 }}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9090"
        {{- if $files }}
        {{- $whole := "" }}
        {{- range $name, $text := $files }}{{ $whole = print $whole $name $text }}{{ end }}
        bide/files: sha256:{{ sha256sum $whole | trunc 16 }}
        {{- end }}
    spec:
      {{- include "bide.podBasics" . | nindent 6 }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: DoNotSchedule
          nodeTaintsPolicy: Honor
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- include "bide.labels" . | nindent 14 }}
      containers:
        - {{- include "bide.containerBasics" . | nindent 10 }}
          command: [bide, serve]
          args:
            - --all-namespaces
            - --bide-namespace={{ .Release.Namespace }}
            - --actions-per-minute={{ int .Values.actionsPerMinute }}
            - --metrics=:9090
            - --log-format={{ .Values.logFormat }}
            {{- if .Values.finishPreemptions }}
            - --finish-preemptions
            {{- end }}
            {{- if .Values.forceDeleteOnDeadNodes }}
            - --force-delete-on-dead-nodes
            {{- end }}
            {{- if .Values.gate }}
            - --gate
            {{- end }}
            {{- if .Values.mutate }}
            - --mutate
            {{- end }}
            {{- if $hasWebhooks }}
            - --gate-service={{ .Release.Namespace }}/bide-gate
            {{- if ne (int .Values.webhook.port) 8443 }}
            - --gate-port={{ int .Values.webhook.port }}
            {{- end }}
            {{- end }}
            {{- if .Values.policy }}
            - --policy=/etc/bide/policy.toml
            {{- end }}
            {{- with .Values.flyte2.pullGrace }}
            - --flyte2-pull-grace={{ . }}
            {{- end }}
            {{- if .Values.flyte.config }}
            - --flyte-config=/etc/bide/flyte.yaml
            {{- end }}
            {{- if .Values.flyte.connector }}
            - --connector=0.0.0.0:8000
            {{- with .Values.flyte.connectorLogs }}
            - {{ print "--connector-logs=" . | replace "$" "$$" | quote }}
            {{- end }}
            {{- end }}
            {{- if not .Values.argo.jobs }}
            - --no-argo-jobs
            {{- end }}
            {{- if not .Values.argo.claims }}
            - --no-argo-claims
            {{- end }}
            {{- range .Values.argo.configMaps }}
            - {{ print "--argo-config-map=" . | quote }}
            {{- end }}
            {{- if $hasWebhooks }}
            - --gate-address=$(POD_IP)
            {{- end }}
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
          ports:
            {{- range (include "bide.ports" . | fromYaml).ports }}
            - {name: {{ .name }}, containerPort: {{ int .number }}}
            {{- end }}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 3
            timeoutSeconds: 5
            failureThreshold: 5
          lifecycle:
            preStop:
              sleep: {seconds: 3}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- if $files }}
            - {name: files, mountPath: /etc/bide}
            {{- end }}
      volumes:
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 16Mi}
        {{- if $files }}
        - name: files
          configMap: {name: bide}
        {{- end }}
