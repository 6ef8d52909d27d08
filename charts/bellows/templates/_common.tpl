{{/* The labels that select a component's pods. Takes (list . "component"). */}}
{{- define "bellows.selector" -}}
app.kubernetes.io/name: bellows
app.kubernetes.io/component: {{ index . 1 }}
{{- end }}

{{/* The labels of a component's objects. Takes (list . "component"). */}}
{{- define "bellows.labels" -}}
{{- $root := index . 0 -}}
{{ include "bellows.selector" . }}
app.kubernetes.io/instance: {{ $root.Release.Name | quote }}
app.kubernetes.io/version: {{ $root.Chart.AppVersion | quote }}
{{- end }}

{{/* An image's reference. Takes (list . IMAGE), where IMAGE is the map with its repository and tag. */}}
{{- define "bellows.image" -}}
{{- $root := index . 0 -}}
{{- $image := index . 1 -}}
{{- with $root.Values.imageRegistry -}}
{{ trimSuffix "/" . }}/{{ base $image.repository }}
{{- else -}}
{{ $image.repository }}
{{- end -}}
:{{ $image.tag | default $root.Chart.AppVersion }}
{{- end }}

{{/* The webhook and the controller both reconcile the CA, so they use the same lifetimes. */}}
{{- define "bellows.certificateEnv" -}}
- name: BELLOWS_CA_LIFETIME
  value: {{ .Values.certificates.caLifetime | quote }}
- name: BELLOWS_CERTIFICATE_LIFETIME
  value: {{ .Values.certificates.lifetime | quote }}
{{- end }}

{{/* The user is the image's, unless the platform assigns one. */}}
{{- define "bellows.podSecurityContext" -}}
runAsNonRoot: true
seccompProfile:
  type: RuntimeDefault
{{- end }}

{{- define "bellows.containerSecurityContext" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities:
  drop: [ALL]
{{- end }}

{{/* The fields that all pods of the control plane share. */}}
{{- define "bellows.controlPlanePod" -}}
{{ toYaml (pick .Values.controlPlane "imagePullSecrets" "nodeSelector" "affinity" "tolerations") }}
enableServiceLinks: false
securityContext:
  {{- include "bellows.podSecurityContext" . | nindent 2 }}
{{- end }}

{{/* The fields that all containers of the control plane share. */}}
{{- define "bellows.controlPlaneContainer" -}}
image: {{ include "bellows.image" (list . .Values.controlPlane.image) | quote }}
imagePullPolicy: {{ .Values.controlPlane.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  {{- include "bellows.containerSecurityContext" . | nindent 2 }}
{{- end }}

{{/* A CEL expression: whether the requesting user is the controller's ServiceAccount. */}}
{{- define "bellows.isController" -}}
request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:bellows-controller'
{{- end }}

{{/* Spreads a component's replicas across nodes, best effort. Takes (list . "component"). */}}
{{- define "bellows.spread" -}}
topologySpreadConstraints:
  - maxSkew: 1
    topologyKey: kubernetes.io/hostname
    whenUnsatisfiable: ScheduleAnyway
    matchLabelKeys: [pod-template-hash]
    labelSelector:
      matchLabels:
        {{- include "bellows.selector" . | nindent 8 }}
{{- end }}

{{/* The comma-separated plural resource names of Bellows's CRDs. */}}
{{- define "bellows.kinds" -}}
{{ list "datavolumes" "ippools" "virtualmachineclusterinstancetypes" "virtualmachineclusterpreferences"
  "virtualmachineconfigs" "virtualmachineinstancetypes" "virtualmachinemigrations" "virtualmachineoperations"
  "virtualmachinepreferences" "virtualmachines" | join ", " }}
{{- end }}
