{{/* NetworkPolicies that allow Bellows's traffic in default-deny namespaces. */}}
{{- define "bellows.networkPolicy" -}}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: bellows-{{ index . 1 }}
  namespace: {{ index . 2 | quote }}
  labels:
    {{- include "bellows.labels" (list (index . 0) "network-policy") | nindent 4 }}
{{- end }}

{{- define "bellows.podSelectorForLabel" -}}
podSelector: {matchExpressions: [{key: vm.neon.tech/{{ . }}, operator: Exists}]}
{{- end }}

{{- $policies := .Values.networkPolicies }}
{{- $diskPort := 10809 }}
{{- if $policies.enabled }}
{{- range $component := list "controller" "webhook" "node" }}
{{ include "bellows.networkPolicy" (list $ $component $.Release.Namespace) }}
spec:
  podSelector:
    matchLabels:
      {{- include "bellows.selector" (list $ $component) | nindent 6 }}
  policyTypes: [Ingress, Egress]
  {{- if ne $component "node" }}
  ingress:
    - ports: [{port: metrics}]
      from: {{ toJson $policies.metricsFrom }}
    {{- if eq $component "webhook" }}
    # Allowed from any source, because no selector can match the API server.
    - ports: [{port: https}]
    {{- end }}
  {{- end }}
  egress:
    {{- toYaml $policies.apiServer | nindent 4 }}
    {{- if eq $component "controller" }}
    - to:
        - namespaceSelector: {}
          {{ include "bellows.podSelectorForLabel" "control-protocol" }}
    {{- end }}
{{- end }}
{{- end }}

{{- range $namespace := $policies.vmNamespaces }}
{{ include "bellows.networkPolicy" (list $ "control" $namespace) }}
spec:
  {{ include "bellows.podSelectorForLabel" "control-protocol" }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: qmp}]
      from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: {{ $.Release.Namespace | quote }}}
          podSelector:
            matchLabels:
              {{- include "bellows.selector" (list $ "controller") | nindent 14 }}
{{ include "bellows.networkPolicy" (list $ "peers" $namespace) }}
# Migrations and memory dumps use a runner's control port, and hotplugged volumes use an attachment pod's port.
spec:
  {{ include "bellows.podSelectorForLabel" "vm-uid" }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: qmp}, {port: {{ $diskPort }}}]
      from:
        - {{ include "bellows.podSelectorForLabel" "vm-uid" }}
  egress:
    - ports: [{port: qmp}, {port: {{ $diskPort }}}]
      to:
        - {{ include "bellows.podSelectorForLabel" "vm-uid" }}
{{ include "bellows.networkPolicy" (list $ "clones" $namespace) }}
spec:
  {{ include "bellows.podSelectorForLabel" "data-volume" }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: {{ $diskPort }}}]
      from:
        - namespaceSelector: {}
          {{ include "bellows.podSelectorForLabel" "data-volume" }}
  egress:
    - ports: [{port: {{ $diskPort }}}]
      to:
        - namespaceSelector: {}
          {{ include "bellows.podSelectorForLabel" "data-volume" }}
{{- end }}
