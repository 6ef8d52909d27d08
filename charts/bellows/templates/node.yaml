apiVersion: v1
kind: ServiceAccount
metadata:
  name: bellows-node
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "bellows.labels" (list . "node") | nindent 4 }}
---
# The token is on every node, so it may only read the VirtualMachineConfig. The controller labels nodes from the init
# containers' termination messages.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: bellows-node
  labels:
    {{- include "bellows.labels" (list . "node") | nindent 4 }}
rules:
  - {apiGroups: [vm.neon.tech], resources: [virtualmachineconfigs], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: bellows-node
  labels:
    {{- include "bellows.labels" (list . "node") | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: bellows-node}
subjects:
  - {kind: ServiceAccount, name: bellows-node, namespace: {{ .Release.Namespace }}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: bellows-node
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "bellows.labels" (list . "node") | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "bellows.selector" (list . "node") | nindent 6 }}
  # kubelet rejects a VM's pod while no device plugin is registered, so the old pod runs until the new one has
  # finished its KVM probe.
  updateStrategy:
    rollingUpdate:
      maxSurge: 100%
      maxUnavailable: 0
  template:
    metadata:
      labels:
        {{- include "bellows.labels" (list . "node") | nindent 8 }}
    spec:
      serviceAccountName: bellows-node
      priorityClassName: {{ .Values.node.priorityClassName | quote }}
      enableServiceLinks: false
      {{- toYaml (pick .Values.node "imagePullSecrets" "nodeSelector" "affinity" "tolerations") | nindent 6 }}
      initContainers:
        - name: survey
          image: {{ include "bellows.image" (list . .Values.runner.image) | quote }}
          imagePullPolicy: {{ .Values.runner.image.pullPolicy }}
          command: [bellows-node, survey, /node-features/devices, --probe-seconds={{ .Values.node.kvmProbeSeconds }}]
          terminationMessagePolicy: FallbackToLogsOnError
          # Only a privileged container can open /dev/kvm before a device plugin advertises it.
          securityContext:
            privileged: true
            readOnlyRootFilesystem: true
          resources:
            requests: {cpu: 10m, memory: 16Mi}
            limits: {memory: 256Mi}
          volumeMounts:
            - {name: node-features, mountPath: /node-features}
            - {name: kubelet, mountPath: /var/lib/kubelet, readOnly: true, mountPropagation: HostToContainer}
        # One termination message is too small for both the CPU models and the CPU features.
        - name: report-cpu
          image: {{ include "bellows.image" (list . .Values.runner.image) | quote }}
          imagePullPolicy: {{ .Values.runner.image.pullPolicy }}
          command: [bellows-node, report-cpu, /node-features/devices]
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            seccompProfile: {type: RuntimeDefault}
            {{- include "bellows.containerSecurityContext" . | nindent 12 }}
          resources:
            {{- toYaml .Values.node.resources | nindent 12 }}
          volumeMounts:
            - {name: node-features, mountPath: /node-features, readOnly: true}
      containers:
        - name: plugin
          image: {{ include "bellows.image" (list . .Values.runner.image) | quote }}
          imagePullPolicy: {{ .Values.runner.image.pullPolicy }}
          command:
            - bellows-node
            - serve
            - /node-features/devices
            {{- with .Values.node.hostRoot }}
            - {{ print "--host-root=" . | quote }}
            {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          # kubelet's registration socket is owned by root.
          securityContext:
            runAsUser: 0
            # SELinux confines every other container type away from that socket.
            seLinuxOptions: {type: spc_t, level: s0}
            seccompProfile: {type: RuntimeDefault}
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            # The node agent configures runner pods' networks, through descriptors that they pass to it.
            capabilities: {drop: [ALL], add: [NET_ADMIN]}
          resources:
            {{- toYaml .Values.node.resources | nindent 12 }}
          volumeMounts:
            - {name: node-features, mountPath: /node-features, readOnly: true}
            - {name: device-plugins, mountPath: /var/lib/kubelet/device-plugins}
            {{- with .Values.node.hostRoot }}
            - {name: sysfs, mountPath: {{ print . "/sys" | quote }}, readOnly: true}
            {{- end }}
      volumes:
        - name: node-features
          emptyDir: {}
        - name: device-plugins
          hostPath: {path: /var/lib/kubelet/device-plugins, type: Directory}
        - name: kubelet
          hostPath: {path: {{ .Values.node.kubeletDirectory | quote }}, type: Directory}
        {{- with .Values.node.hostRoot }}
        - name: sysfs
          hostPath: {path: {{ print . "/sys" | quote }}, type: Directory}
        {{- end }}
