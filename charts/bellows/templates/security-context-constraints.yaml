{{- if .Capabilities.APIVersions.Has "security.openshift.io/v1" }}
# OpenShift admits a pod under a constraint of the user that creates it, so this one covers only the controller's pods.
apiVersion: security.openshift.io/v1
kind: SecurityContextConstraints
metadata:
  name: bellows-runner
  labels:
    {{- include "bellows.labels" (list . "controller") | nindent 4 }}
users: ["system:serviceaccount:{{ .Release.Namespace }}:bellows-controller"]
allowPrivilegedContainer: false
allowHostDirVolumePlugin: false
allowHostIPC: false
allowHostNetwork: false
allowHostPID: false
allowHostPorts: false
readOnlyRootFilesystem: false
allowedCapabilities: [CHOWN, DAC_OVERRIDE, KILL, NET_BIND_SERVICE, SETGID, SETUID]
runAsUser: {type: RunAsAny}
seLinuxContext: {type: MustRunAs}
fsGroup: {type: RunAsAny}
supplementalGroups: {type: RunAsAny}
seccompProfiles: [runtime/default]
volumes: [configMap, downwardAPI, emptyDir, persistentVolumeClaim, projected, secret]
---
apiVersion: security.openshift.io/v1
kind: SecurityContextConstraints
metadata:
  name: bellows-node
  labels:
    {{- include "bellows.labels" (list . "node") | nindent 4 }}
users: ["system:serviceaccount:{{ .Release.Namespace }}:bellows-node"]
allowPrivilegedContainer: true
allowHostDirVolumePlugin: true
allowHostIPC: false
allowHostNetwork: false
allowHostPID: false
allowHostPorts: false
readOnlyRootFilesystem: false
allowedCapabilities: [NET_ADMIN]
runAsUser: {type: RunAsAny}
seLinuxContext: {type: RunAsAny}
fsGroup: {type: RunAsAny}
supplementalGroups: {type: RunAsAny}
seccompProfiles: ["*"]
volumes: [emptyDir, hostPath, projected]
{{- end }}
