{{- $monitoring := .Values.monitoring }}
{{- if $monitoring.serviceMonitor.enabled }}
---
apiVersion: v1
kind: Service
metadata:
  name: bellows-metrics
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "bellows.labels" (list . "metrics") | nindent 4 }}
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: bellows
  ports:
    - {name: metrics, port: 8080, targetPort: metrics}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: bellows
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "bellows.monitoringLabels" (list . $monitoring.serviceMonitor) | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "bellows.selector" (list . "metrics") | nindent 6 }}
  endpoints:
    - port: metrics
      interval: {{ $monitoring.serviceMonitor.interval | quote }}
      relabelings:
        - sourceLabels: [__meta_kubernetes_pod_label_app_kubernetes_io_component]
          targetLabel: job
          replacement: bellows-$1
{{- end }}
{{- if $monitoring.alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: bellows
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "bellows.monitoringLabels" (list . $monitoring.alerts) | nindent 4 }}
spec:
  {{- .Files.Get "monitoring/alerts.yaml" | trim | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: bellows-dashboard
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "bellows.monitoringLabels" (list . $monitoring.dashboard) | nindent 4 }}
data:
  bellows.json: {{ .Files.Get "monitoring/dashboard.json" | quote }}
{{- end }}

{{/* Takes (list . PART), where PART is the map with the labels that its consumer selects. */}}
{{- define "bellows.monitoringLabels" -}}
{{ merge (dict) (index . 1).labels (include "bellows.labels" (list (index . 0) "monitoring") | fromYaml) | toYaml }}
{{- end }}
