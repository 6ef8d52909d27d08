apiVersion: v1
kind: ServiceAccount
metadata:
  name: bellows-controller
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "bellows.labels" (list . "controller") | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: bellows-controller
  labels:
    {{- include "bellows.labels" (list . "controller") | nindent 4 }}
rules:
  - apiGroups: [vm.neon.tech]
    resources: [{{ include "bellows.kinds" . }}]
    verbs: [get, list, watch]
  - apiGroups: [vm.neon.tech]
    resources:
      - datavolumes/status
      - virtualmachineconfigs/status
      - virtualmachinemigrations/status
      - virtualmachineoperations/status
      - virtualmachines/status
    verbs: [patch]
  # Required to set blockOwnerDeletion in an owner reference.
  - apiGroups: [vm.neon.tech]
    resources: [datavolumes/finalizers, virtualmachinemigrations/finalizers, virtualmachines/finalizers]
    verbs: [update]
  # A VM is patched only for its finalizer.
  - {apiGroups: [vm.neon.tech], resources: [virtualmachines], verbs: [patch]}
  - {apiGroups: [vm.neon.tech], resources: [virtualmachinemigrations, virtualmachineoperations], verbs: [patch, delete]}
  # To evacuate a node that a node autoscaler is removing.
  - {apiGroups: [vm.neon.tech], resources: [virtualmachinemigrations], verbs: [create]}
  # Adopting a DataVolume changes its ownerReferences, which requires the delete verb.
  - {apiGroups: [vm.neon.tech], resources: [datavolumes], verbs: [create, patch, delete]}
  - {apiGroups: [vm.neon.tech], resources: [ippools], verbs: [create, update, patch]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, create, patch, delete]}
  # A pod's status is patched only for its readiness gate.
  - {apiGroups: [""], resources: [pods/resize, pods/status], verbs: [patch]}
  # The Secrets of each VM and DataVolume are accessed by name, and never listed or watched.
  - {apiGroups: [""], resources: [secrets], verbs: [get, create, update, delete]}
  # To read an import's progress, and the tail of a failed guest's log.
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list, watch, create, patch]}
  - {apiGroups: [""], resources: [limitranges], verbs: [list]}
  # To detect terminating namespaces, in which the controller creates no objects.
  - {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [get, list, watch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [apps], resources: [controllerrevisions], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
  - {apiGroups: [k8s.cni.cncf.io], resources: [network-attachment-definitions], verbs: [get]}
  # The policy bellows-node-labels limits a patch to Bellows's own labels.
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    resourceNames: [bellows-critical, bellows-node]
    verbs: [get, list, watch, create, patch, delete]
  # This role owns a PriorityClass that the controller has restored, so that uninstalling removes both.
  - {apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles], resourceNames: [bellows-controller], verbs: [get]}
  - {apiGroups: [""], resources: [events], verbs: [list, watch, create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: bellows-controller
  labels:
    {{- include "bellows.labels" (list . "controller") | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: bellows-controller}
subjects:
  - {kind: ServiceAccount, name: bellows-controller, namespace: {{ .Release.Namespace }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: bellows-controller
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "bellows.labels" (list . "controller") | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: [bellows-ca], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [daemonsets, deployments], verbs: [list, watch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [bellows-controller]
    verbs: [list, watch, update, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: bellows-controller
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "bellows.labels" (list . "controller") | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: bellows-controller}
subjects:
  - {kind: ServiceAccount, name: bellows-controller, namespace: {{ .Release.Namespace }}}
