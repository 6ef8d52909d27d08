apiVersion: vm.neon.tech/v1
kind: VirtualMachineConfig
metadata:
  name: default
  labels:
    {{- include "bellows.labels" (list . "config") | nindent 4 }}
spec:
  {{- toYaml .Values.config | nindent 2 }}
