# Written by `cargo xtask generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: virtualmachineconfigs.vm.neon.tech
spec:
  group: vm.neon.tech
  names:
    kind: VirtualMachineConfig
    plural: virtualmachineconfigs
    shortNames:
    - vmconfig
    singular: virtualmachineconfig
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.version
      name: Version
      type: string
    - jsonPath: .status.conditions[?(@.type=='Available')].status
      name: Available
      type: string
    - jsonPath: .status.conditions[?(@.type=='Degraded')].status
      name: Degraded
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: >-
          Settings for all virtual machines of the cluster. There is one object, named
          `default`.
        properties:
          spec:
            description: Cluster-wide settings. Changing them does not affect running guests.
            properties:
              allowedLinkLocalAddresses:
                description: |-
                  The link-local and cloud metadata addresses that guests and importers may connect to. All others are blocked,
                  because clouds serve the node's credentials there. DNS queries to the pod's name servers are always allowed.
                items:
                  format: ip
                  type: string
                maxItems: 64
                type: array
              cpuAllocationRatio:
                default: 1
                description: A runner pod requests its guest's CPUs divided by this number.
                format: int32
                maximum: 1000.0
                minimum: 1.0
                type: integer
              cpuModel:
                default: host-model
                description: "The CPU model of VMs that set none: `host-model`, `host-passthrough` or one of QEMU's models."
                type: string
              diskCache:
                default: None
                description: "The cache mode of PVC-backed disks: `None`, `WriteThrough` or `WriteBack`."
                enum:
                - None
                - WriteThrough
                - WriteBack
                type: string
              evictionStrategy:
                description: >-
                  The eviction strategy of VMs that set no `evictionStrategy`. Defaults to
                  `LiveMigrateIfPossible`.
                enum:
                - None
                - LiveMigrate
                - LiveMigrateIfPossible
                - null
                nullable: true
                type: string
              featureGates:
                default:
                  dataVolumes: true
                  dedicatedCpus: true
                  hostDevices: true
                  hostPassthroughCpu: false
                  hotplugInterfaces: true
                  hotplugVolumes: true
                  liveMigration: true
                description: >-
                  The features that admission allows. Disabling a gate does not change existing
                  objects.
                properties:
                  dataVolumes:
                    default: true
                    description: DataVolumes, and VMs that use them.
                    type: boolean
                  dedicatedCpus:
                    default: true
                    description: "`guest.dedicatedCpuPlacement`."
                    type: boolean
                  hostDevices:
                    default: true
                    description: "`guest.hostDevices`."
                    type: boolean
                  hostPassthroughCpu:
                    default: false
                    description: >-
                      The CPU model `host-passthrough`, which exposes the node's CPU to the guest
                      unchanged.
                    type: boolean
                  hotplugInterfaces:
                    default: true
                    description: Changing a running VM's `networks`.
                    type: boolean
                  hotplugVolumes:
                    default: true
                    description: Adding and removing the PVC-backed `disks` of a running VM.
                    type: boolean
                  liveMigration:
                    default: true
                    description: Migrations, and the eviction strategy `LiveMigrate`.
                    type: boolean
                type: object
              keepFailedPods:
                default: 0
                description: The number of failed runner pods of each VM that are retained for inspection.
                format: int32
                maximum: 100.0
                minimum: 0.0
                type: integer
              largestVm:
                description: The maximum guest size that admission allows.
                nullable: true
                properties:
                  cpus:
                    description: The maximum value of `guest.cpus.max`.
                    format: int32
                    minimum: 1.0
                    nullable: true
                    type: integer
                  memory:
                    description: The maximum memory that a guest may be scaled to.
                    nullable: true
                    pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be a non-negative integer quantity such as 256Mi
                      rule: "type(self) == int ? self >= 0 : self.matches('^[0-9]{1,6}([KMGT]i|[kMGT])?$')"
                type: object
              lostNodeTimeoutSeconds:
                description: |-
                  The timeout, in seconds, after which a node that is not ready is treated as powered off, for VMs with no PVC or
                  overlay address. If the node is only partitioned, such a VM then runs twice. By default VMs wait until the node
                  is fenced.
                format: int32
                minimum: 1.0
                nullable: true
                type: integer
              machineType:
                default: pc-q35-10.0
                description: QEMU's machine type, a version of `pc-q35`.
                pattern: ^pc-q35-[0-9]{1,2}\.[0-9]$
                type: string
              maxHotplugRatio:
                description: >-
                  An unset `max` defaults to `min` times this ratio. Defaults to 1, and to 4 for
                  a VM with an instance type.
                format: int32
                maximum: 64.0
                minimum: 1.0
                nullable: true
                type: integer
              memoryOverhead:
                description: >-
                  The memory that a runner pod gets in addition to its guest's. By default it is
                  calculated from the VM's size.
                nullable: true
                pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                x-kubernetes-int-or-string: true
                x-kubernetes-validations:
                - message: must be a non-negative integer quantity such as 256Mi
                  rule: "type(self) == int ? self >= 0 : self.matches('^[0-9]{1,6}([KMGT]i|[kMGT])?$')"
              migrations:
                default:
                  completionTimeoutPerGiB: 150
                  parallelOutboundPerNode: 2
                  parallelPerCluster: 5
                  progressTimeout: 150
                description: Limits on live migrations.
                properties:
                  bandwidth:
                    description: >-
                      The bandwidth limit of each migration, in bytes per second. It caps a
                      migration's `maxBandwidth`.
                    nullable: true
                    pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be a non-negative integer quantity such as 256Mi
                      rule: "type(self) == int ? self >= 0 : self.matches('^[0-9]{1,6}([KMGT]i|[kMGT])?$')"
                  completionTimeoutPerGiB:
                    default: 150
                    description: A migration's timeout, in seconds per GiB to copy.
                    format: int32
                    minimum: 1.0
                    type: integer
                  parallelOutboundPerNode:
                    default: 2
                    description: The maximum number of concurrent migrations from one node.
                    format: int32
                    minimum: 1.0
                    type: integer
                  parallelPerCluster:
                    default: 5
                    description: The maximum number of concurrent migrations. Others are queued.
                    format: int32
                    minimum: 1.0
                    type: integer
                  progressTimeout:
                    default: 150
                    description: The timeout, in seconds, after which a migration without progress is aborted.
                    format: int32
                    minimum: 1.0
                    type: integer
                type: object
              neonvmAutoscaling:
                default: false
                description: |-
                  Whether VMs with NeonVM's label `autoscaling.neon.tech/enabled` are autoscaled by Bellows. If false, they are
                  left to NeonVM's autoscaler.
                type: boolean
              overlayNetwork:
                default:
                  ipam: neonvm-system/neonvm-ipam
                  network: neonvm-system/neonvm-overlay-for-vms
                description: The network of VMs with an `extraNetwork`.
                properties:
                  ipam:
                    default: neonvm-system/neonvm-ipam
                    description: >-
                      The NetworkAttachmentDefinition that lists the ranges of addresses, as
                      `namespace/name`.
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?/[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                    type: string
                  network:
                    default: neonvm-system/neonvm-overlay-for-vms
                    description: >-
                      The NetworkAttachmentDefinition of VMs that set no `multusNetwork`, as
                      `namespace/name`.
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?/[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                    type: string
                type: object
              permittedHostDevices:
                default: {}
                description: The host devices that VMs may request.
                properties:
                  mediatedDevices:
                    description: Mediated devices, such as virtual GPUs.
                    items:
                      properties:
                        externalResourceProvider:
                          default: false
                          description: Whether another device plugin advertises the resource.
                          type: boolean
                        mdevNameSelector:
                          description: The name of the device's type, such as `GRID T4-1Q`.
                          minLength: 1
                          type: string
                        resourceName:
                          description: The extended resource that nodes advertise and a VM's `deviceName` refers to.
                          type: string
                      required:
                      - mdevNameSelector
                      - resourceName
                      type: object
                    type: array
                  pciHostDevices:
                    description: PCI functions that are bound to `vfio-pci`.
                    items:
                      properties:
                        externalResourceProvider:
                          default: false
                          description: Whether another device plugin advertises the resource.
                          type: boolean
                        pciVendorSelector:
                          description: The vendor's and the device's ID, such as `10de:1eb8`.
                          pattern: ^[0-9a-fA-F]{4}:[0-9a-fA-F]{4}$
                          type: string
                        resourceName:
                          description: >-
                            The extended resource that nodes advertise and a VM's `deviceName` refers to,
                            such as `nvidia.com/T4`.
                          type: string
                      required:
                      - pciVendorSelector
                      - resourceName
                      type: object
                    type: array
                type: object
              proxy:
                description: >-
                  The HTTP proxy through which importers download, and runners read a plain
                  image's entrypoint.
                nullable: true
                properties:
                  httpProxy:
                    description: The proxy for `http` URLs, such as `http://proxy.example.com:3128`.
                    nullable: true
                    pattern: ^http://[^\s/]+/?$
                    type: string
                  httpsProxy:
                    description: The proxy for `https` URLs and for all registries.
                    nullable: true
                    pattern: ^http://[^\s/]+/?$
                    type: string
                  noProxy:
                    description: >-
                      The comma-separated domains, addresses and CIDR ranges that are reached without
                      a proxy.
                    nullable: true
                    type: string
                type: object
              resizePods:
                default: true
                description: >-
                  Whether a runner pod is resized with its guest. If false, it is sized for the
                  guest's `max`.
                type: boolean
              rolloutStrategy:
                default: LiveUpdate
                description: |-
                  `LiveUpdate` applies changes to size, disks and networks to the running guest. `Stage` defers them to its next
                  start.
                enum:
                - LiveUpdate
                - Stage
                type: string
              runnerPodPatches:
                description: A JSON Patch for every new runner pod, applied last.
                items:
                  description: One operation of a JSON Patch (RFC 6902).
                  properties:
                    from:
                      description: The source path of `copy` and `move`.
                      nullable: true
                      type: string
                    op:
                      description: "`add`, `remove`, `replace`, `copy` or `move`."
                      enum:
                      - add
                      - remove
                      - replace
                      - copy
                      - move
                      type: string
                    path:
                      description: A JSON Pointer into the pod, such as `/spec/containers/0/env/-`.
                      type: string
                    value:
                      description: The value for `add` and `replace`.
                      x-kubernetes-preserve-unknown-fields: true
                  required:
                  - op
                  - path
                  type: object
                maxItems: 64
                type: array
              smbios:
                default: {}
                description: The SMBIOS system information that guests see.
                properties:
                  family:
                    description: The product's family.
                    nullable: true
                    type: string
                  manufacturer:
                    description: The system's vendor.
                    nullable: true
                    type: string
                  product:
                    description: The product's name.
                    nullable: true
                    type: string
                  sku:
                    description: The product's stock-keeping unit.
                    nullable: true
                    type: string
                  version:
                    description: The product's version.
                    nullable: true
                    type: string
                type: object
              storageAllocationRatio:
                default: 1
                description: |-
                  A runner pod requests, as ephemeral storage, the sizes that its VM declares for local disks divided by this
                  number.
                format: int32
                maximum: 1000.0
                minimum: 1.0
                type: integer
              useEmulation:
                default: false
                description: >-
                  Emulates every guest instead of using KVM. This is slow, and meant for clusters
                  that have no KVM.
                type: boolean
              workloads:
                description: Scheduling constraints for all runner pods, in addition to each VM's own.
                nullable: true
                properties:
                  affinity:
                    description: Scheduling constraints for every VM.
                    nullable: true
                    properties:
                      nodeAffinity:
                        description: Describes node affinity scheduling rules for the pod.
                        properties:
                          preferredDuringSchedulingIgnoredDuringExecution:
                            description: >-
                              The scheduler will prefer to schedule pods to nodes that satisfy the affinity
                              expressions specified by this field, but it may choose a node that violates one or
                              more of the expressions. The node that is most preferred is the one with the
                              greatest sum of weights, i.e. for each node that meets all of the scheduling
                              requirements (resource request, requiredDuringScheduling affinity expressions, etc.),
                              compute a sum by iterating through the elements of this field and adding "weight"
                              to the sum if the node matches the corresponding matchExpressions; the node(s)
                              with the highest sum are the most preferred.
                            items:
                              description: >-
                                An empty preferred scheduling term matches all objects with implicit weight 0
                                (i.e. it's a no-op). A null preferred scheduling term matches no objects (i.e. is
                                also a no-op).
                              properties:
                                preference:
                                  description: A node selector term, associated with the corresponding weight.
                                  properties:
                                    matchExpressions:
                                      description: A list of node selector requirements by node's labels.
                                      items:
                                        description: >-
                                          A node selector requirement is a selector that contains values, a key, and an
                                          operator that relates the key and values.
                                        properties:
                                          key:
                                            description: The label key that the selector applies to.
                                            type: string
                                          operator:
                                            description: >-
                                              Represents a key's relationship to a set of values. Valid operators are In,
                                              NotIn, Exists, DoesNotExist. Gt, and Lt.
                                            type: string
                                          values:
                                            description: >-
                                              An array of string values. If the operator is In or NotIn, the values array
                                              must be non-empty. If the operator is Exists or DoesNotExist, the values array must
                                              be empty. If the operator is Gt or Lt, the values array must have a single
                                              element, which will be interpreted as an integer. This array is replaced during a
                                              strategic merge patch.
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchFields:
                                      description: A list of node selector requirements by node's fields.
                                      items:
                                        description: >-
                                          A node selector requirement is a selector that contains values, a key, and an
                                          operator that relates the key and values.
                                        properties:
                                          key:
                                            description: The label key that the selector applies to.
                                            type: string
                                          operator:
                                            description: >-
                                              Represents a key's relationship to a set of values. Valid operators are In,
                                              NotIn, Exists, DoesNotExist. Gt, and Lt.
                                            type: string
                                          values:
                                            description: >-
                                              An array of string values. If the operator is In or NotIn, the values array
                                              must be non-empty. If the operator is Exists or DoesNotExist, the values array must
                                              be empty. If the operator is Gt or Lt, the values array must have a single
                                              element, which will be interpreted as an integer. This array is replaced during a
                                              strategic merge patch.
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                  type: object
                                weight:
                                  description: >-
                                    Weight associated with matching the corresponding nodeSelectorTerm, in the
                                    range 1-100.
                                  format: int32
                                  type: integer
                              required:
                              - preference
                              - weight
                              type: object
                            type: array
                          requiredDuringSchedulingIgnoredDuringExecution:
                            description: >-
                              If the affinity requirements specified by this field are not met at scheduling
                              time, the pod will not be scheduled onto the node. If the affinity requirements
                              specified by this field cease to be met at some point during pod execution (e.g.
                              due to an update), the system may or may not try to eventually evict the pod from
                              its node.
                            properties:
                              nodeSelectorTerms:
                                description: Required. A list of node selector terms. The terms are ORed.
                                items:
                                  description: >-
                                    A null or empty node selector term matches no objects. The requirements of them
                                    are ANDed. The TopologySelectorTerm type implements a subset of the
                                    NodeSelectorTerm.
                                  properties:
                                    matchExpressions:
                                      description: A list of node selector requirements by node's labels.
                                      items:
                                        description: >-
                                          A node selector requirement is a selector that contains values, a key, and an
                                          operator that relates the key and values.
                                        properties:
                                          key:
                                            description: The label key that the selector applies to.
                                            type: string
                                          operator:
                                            description: >-
                                              Represents a key's relationship to a set of values. Valid operators are In,
                                              NotIn, Exists, DoesNotExist. Gt, and Lt.
                                            type: string
                                          values:
                                            description: >-
                                              An array of string values. If the operator is In or NotIn, the values array
                                              must be non-empty. If the operator is Exists or DoesNotExist, the values array must
                                              be empty. If the operator is Gt or Lt, the values array must have a single
                                              element, which will be interpreted as an integer. This array is replaced during a
                                              strategic merge patch.
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchFields:
                                      description: A list of node selector requirements by node's fields.
                                      items:
                                        description: >-
                                          A node selector requirement is a selector that contains values, a key, and an
                                          operator that relates the key and values.
                                        properties:
                                          key:
                                            description: The label key that the selector applies to.
                                            type: string
                                          operator:
                                            description: >-
                                              Represents a key's relationship to a set of values. Valid operators are In,
                                              NotIn, Exists, DoesNotExist. Gt, and Lt.
                                            type: string
                                          values:
                                            description: >-
                                              An array of string values. If the operator is In or NotIn, the values array
                                              must be non-empty. If the operator is Exists or DoesNotExist, the values array must
                                              be empty. If the operator is Gt or Lt, the values array must have a single
                                              element, which will be interpreted as an integer. This array is replaced during a
                                              strategic merge patch.
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                  type: object
                                type: array
                            required:
                            - nodeSelectorTerms
                            type: object
                        type: object
                      podAffinity:
                        description: >-
                          Describes pod affinity scheduling rules (e.g. co-locate this pod in the same
                          node, zone, etc. as some other pod(s)).
                        properties:
                          preferredDuringSchedulingIgnoredDuringExecution:
                            description: >-
                              The scheduler will prefer to schedule pods to nodes that satisfy the affinity
                              expressions specified by this field, but it may choose a node that violates one or
                              more of the expressions. The node that is most preferred is the one with the
                              greatest sum of weights, i.e. for each node that meets all of the scheduling
                              requirements (resource request, requiredDuringScheduling affinity expressions, etc.),
                              compute a sum by iterating through the elements of this field and adding "weight"
                              to the sum if the node has pods which matches the corresponding podAffinityTerm;
                              the node(s) with the highest sum are the most preferred.
                            items:
                              description: >-
                                The weights of all of the matched WeightedPodAffinityTerm fields are added
                                per-node to find the most preferred node(s)
                              properties:
                                podAffinityTerm:
                                  description: Required. A pod affinity term, associated with the corresponding weight.
                                  properties:
                                    labelSelector:
                                      description: >-
                                        A label query over a set of resources, in this case pods. If it's null, this
                                        PodAffinityTerm matches with no Pods.
                                      properties:
                                        matchExpressions:
                                          description: >-
                                            matchExpressions is a list of label selector requirements. The requirements are
                                            ANDed.
                                          items:
                                            description: >-
                                              A label selector requirement is a selector that contains values, a key, and an
                                              operator that relates the key and values.
                                            properties:
                                              key:
                                                description: key is the label key that the selector applies to.
                                                type: string
                                              operator:
                                                description: >-
                                                  operator represents a key's relationship to a set of values. Valid operators
                                                  are In, NotIn, Exists and DoesNotExist.
                                                type: string
                                              values:
                                                description: >-
                                                  values is an array of string values. If the operator is In or NotIn, the values
                                                  array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                                  array must be empty. This array is replaced during a strategic merge patch.
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          description: >-
                                            matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                            matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                            "key", the operator is "In", and the values array contains only "value". The
                                            requirements are ANDed.
                                          type: object
                                      type: object
                                    matchLabelKeys:
                                      description: >-
                                        MatchLabelKeys is a set of pod label keys to select which pods will be taken
                                        into consideration. The keys are used to lookup values from the incoming pod
                                        labels, those key-value labels are merged with `labelSelector` as `key in (value)` to
                                        select the group of existing pods which pods will be taken into consideration for
                                        the incoming pod's pod (anti) affinity. Keys that don't exist in the incoming pod
                                        labels will be ignored. The default value is empty. The same key is forbidden to
                                        exist in both matchLabelKeys and labelSelector. Also, matchLabelKeys cannot be
                                        set when labelSelector isn't set.
                                      items:
                                        type: string
                                      type: array
                                    mismatchLabelKeys:
                                      description: >-
                                        MismatchLabelKeys is a set of pod label keys to select which pods will be taken
                                        into consideration. The keys are used to lookup values from the incoming pod
                                        labels, those key-value labels are merged with `labelSelector` as `key notin
                                        (value)` to select the group of existing pods which pods will be taken into
                                        consideration for the incoming pod's pod (anti) affinity. Keys that don't exist in the
                                        incoming pod labels will be ignored. The default value is empty. The same key is
                                        forbidden to exist in both mismatchLabelKeys and labelSelector. Also, mismatchLabelKeys
                                        cannot be set when labelSelector isn't set.
                                      items:
                                        type: string
                                      type: array
                                    namespaceSelector:
                                      description: >-
                                        A label query over the set of namespaces that the term applies to. The term is
                                        applied to the union of the namespaces selected by this field and the ones listed
                                        in the namespaces field. null selector and null or empty namespaces list means
                                        "this pod's namespace". An empty selector ({}) matches all namespaces.
                                      properties:
                                        matchExpressions:
                                          description: >-
                                            matchExpressions is a list of label selector requirements. The requirements are
                                            ANDed.
                                          items:
                                            description: >-
                                              A label selector requirement is a selector that contains values, a key, and an
                                              operator that relates the key and values.
                                            properties:
                                              key:
                                                description: key is the label key that the selector applies to.
                                                type: string
                                              operator:
                                                description: >-
                                                  operator represents a key's relationship to a set of values. Valid operators
                                                  are In, NotIn, Exists and DoesNotExist.
                                                type: string
                                              values:
                                                description: >-
                                                  values is an array of string values. If the operator is In or NotIn, the values
                                                  array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                                  array must be empty. This array is replaced during a strategic merge patch.
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          description: >-
                                            matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                            matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                            "key", the operator is "In", and the values array contains only "value". The
                                            requirements are ANDed.
                                          type: object
                                      type: object
                                    namespaces:
                                      description: >-
                                        namespaces specifies a static list of namespace names that the term applies to.
                                        The term is applied to the union of the namespaces listed in this field and the
                                        ones selected by namespaceSelector. null or empty namespaces list and null
                                        namespaceSelector means "this pod's namespace".
                                      items:
                                        type: string
                                      type: array
                                    topologyKey:
                                      description: >-
                                        This pod should be co-located (affinity) or not co-located (anti-affinity) with
                                        the pods matching the labelSelector in the specified namespaces, where
                                        co-located is defined as running on a node whose value of the label with key topologyKey
                                        matches that of any node on which any of the selected pods is running. Empty
                                        topologyKey is not allowed.
                                      type: string
                                  required:
                                  - topologyKey
                                  type: object
                                weight:
                                  description: >-
                                    weight associated with matching the corresponding podAffinityTerm, in the range
                                    1-100.
                                  format: int32
                                  type: integer
                              required:
                              - podAffinityTerm
                              - weight
                              type: object
                            type: array
                          requiredDuringSchedulingIgnoredDuringExecution:
                            description: >-
                              If the affinity requirements specified by this field are not met at scheduling
                              time, the pod will not be scheduled onto the node. If the affinity requirements
                              specified by this field cease to be met at some point during pod execution (e.g.
                              due to a pod label update), the system may or may not try to eventually evict the
                              pod from its node. When there are multiple elements, the lists of nodes
                              corresponding to each podAffinityTerm are intersected, i.e. all terms must be satisfied.
                            items:
                              description: >-
                                Defines a set of pods (namely those matching the labelSelector relative to the
                                given namespace(s)) that this pod should be co-located (affinity) or not
                                co-located (anti-affinity) with, where co-located is defined as running on a node whose
                                value of the label with key <topologyKey> matches that of any node on which a pod
                                of the set of pods is running
                              properties:
                                labelSelector:
                                  description: >-
                                    A label query over a set of resources, in this case pods. If it's null, this
                                    PodAffinityTerm matches with no Pods.
                                  properties:
                                    matchExpressions:
                                      description: >-
                                        matchExpressions is a list of label selector requirements. The requirements are
                                        ANDed.
                                      items:
                                        description: >-
                                          A label selector requirement is a selector that contains values, a key, and an
                                          operator that relates the key and values.
                                        properties:
                                          key:
                                            description: key is the label key that the selector applies to.
                                            type: string
                                          operator:
                                            description: >-
                                              operator represents a key's relationship to a set of values. Valid operators
                                              are In, NotIn, Exists and DoesNotExist.
                                            type: string
                                          values:
                                            description: >-
                                              values is an array of string values. If the operator is In or NotIn, the values
                                              array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                              array must be empty. This array is replaced during a strategic merge patch.
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      description: >-
                                        matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                        matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                        "key", the operator is "In", and the values array contains only "value". The
                                        requirements are ANDed.
                                      type: object
                                  type: object
                                matchLabelKeys:
                                  description: >-
                                    MatchLabelKeys is a set of pod label keys to select which pods will be taken
                                    into consideration. The keys are used to lookup values from the incoming pod
                                    labels, those key-value labels are merged with `labelSelector` as `key in (value)` to
                                    select the group of existing pods which pods will be taken into consideration for
                                    the incoming pod's pod (anti) affinity. Keys that don't exist in the incoming pod
                                    labels will be ignored. The default value is empty. The same key is forbidden to
                                    exist in both matchLabelKeys and labelSelector. Also, matchLabelKeys cannot be
                                    set when labelSelector isn't set.
                                  items:
                                    type: string
                                  type: array
                                mismatchLabelKeys:
                                  description: >-
                                    MismatchLabelKeys is a set of pod label keys to select which pods will be taken
                                    into consideration. The keys are used to lookup values from the incoming pod
                                    labels, those key-value labels are merged with `labelSelector` as `key notin
                                    (value)` to select the group of existing pods which pods will be taken into
                                    consideration for the incoming pod's pod (anti) affinity. Keys that don't exist in the
                                    incoming pod labels will be ignored. The default value is empty. The same key is
                                    forbidden to exist in both mismatchLabelKeys and labelSelector. Also, mismatchLabelKeys
                                    cannot be set when labelSelector isn't set.
                                  items:
                                    type: string
                                  type: array
                                namespaceSelector:
                                  description: >-
                                    A label query over the set of namespaces that the term applies to. The term is
                                    applied to the union of the namespaces selected by this field and the ones listed
                                    in the namespaces field. null selector and null or empty namespaces list means
                                    "this pod's namespace". An empty selector ({}) matches all namespaces.
                                  properties:
                                    matchExpressions:
                                      description: >-
                                        matchExpressions is a list of label selector requirements. The requirements are
                                        ANDed.
                                      items:
                                        description: >-
                                          A label selector requirement is a selector that contains values, a key, and an
                                          operator that relates the key and values.
                                        properties:
                                          key:
                                            description: key is the label key that the selector applies to.
                                            type: string
                                          operator:
                                            description: >-
                                              operator represents a key's relationship to a set of values. Valid operators
                                              are In, NotIn, Exists and DoesNotExist.
                                            type: string
                                          values:
                                            description: >-
                                              values is an array of string values. If the operator is In or NotIn, the values
                                              array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                              array must be empty. This array is replaced during a strategic merge patch.
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      description: >-
                                        matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                        matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                        "key", the operator is "In", and the values array contains only "value". The
                                        requirements are ANDed.
                                      type: object
                                  type: object
                                namespaces:
                                  description: >-
                                    namespaces specifies a static list of namespace names that the term applies to.
                                    The term is applied to the union of the namespaces listed in this field and the
                                    ones selected by namespaceSelector. null or empty namespaces list and null
                                    namespaceSelector means "this pod's namespace".
                                  items:
                                    type: string
                                  type: array
                                topologyKey:
                                  description: >-
                                    This pod should be co-located (affinity) or not co-located (anti-affinity) with
                                    the pods matching the labelSelector in the specified namespaces, where
                                    co-located is defined as running on a node whose value of the label with key topologyKey
                                    matches that of any node on which any of the selected pods is running. Empty
                                    topologyKey is not allowed.
                                  type: string
                              required:
                              - topologyKey
                              type: object
                            type: array
                        type: object
                      podAntiAffinity:
                        description: >-
                          Describes pod anti-affinity scheduling rules (e.g. avoid putting this pod in
                          the same node, zone, etc. as some other pod(s)).
                        properties:
                          preferredDuringSchedulingIgnoredDuringExecution:
                            description: >-
                              The scheduler will prefer to schedule pods to nodes that satisfy the
                              anti-affinity expressions specified by this field, but it may choose a node that violates
                              one or more of the expressions. The node that is most preferred is the one with
                              the greatest sum of weights, i.e. for each node that meets all of the scheduling
                              requirements (resource request, requiredDuringScheduling anti-affinity expressions,
                              etc.), compute a sum by iterating through the elements of this field and
                              subtracting "weight" from the sum if the node has pods which matches the corresponding
                              podAffinityTerm; the node(s) with the highest sum are the most preferred.
                            items:
                              description: >-
                                The weights of all of the matched WeightedPodAffinityTerm fields are added
                                per-node to find the most preferred node(s)
                              properties:
                                podAffinityTerm:
                                  description: Required. A pod affinity term, associated with the corresponding weight.
                                  properties:
                                    labelSelector:
                                      description: >-
                                        A label query over a set of resources, in this case pods. If it's null, this
                                        PodAffinityTerm matches with no Pods.
                                      properties:
                                        matchExpressions:
                                          description: >-
                                            matchExpressions is a list of label selector requirements. The requirements are
                                            ANDed.
                                          items:
                                            description: >-
                                              A label selector requirement is a selector that contains values, a key, and an
                                              operator that relates the key and values.
                                            properties:
                                              key:
                                                description: key is the label key that the selector applies to.
                                                type: string
                                              operator:
                                                description: >-
                                                  operator represents a key's relationship to a set of values. Valid operators
                                                  are In, NotIn, Exists and DoesNotExist.
                                                type: string
                                              values:
                                                description: >-
                                                  values is an array of string values. If the operator is In or NotIn, the values
                                                  array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                                  array must be empty. This array is replaced during a strategic merge patch.
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          description: >-
                                            matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                            matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                            "key", the operator is "In", and the values array contains only "value". The
                                            requirements are ANDed.
                                          type: object
                                      type: object
                                    matchLabelKeys:
                                      description: >-
                                        MatchLabelKeys is a set of pod label keys to select which pods will be taken
                                        into consideration. The keys are used to lookup values from the incoming pod
                                        labels, those key-value labels are merged with `labelSelector` as `key in (value)` to
                                        select the group of existing pods which pods will be taken into consideration for
                                        the incoming pod's pod (anti) affinity. Keys that don't exist in the incoming pod
                                        labels will be ignored. The default value is empty. The same key is forbidden to
                                        exist in both matchLabelKeys and labelSelector. Also, matchLabelKeys cannot be
                                        set when labelSelector isn't set.
                                      items:
                                        type: string
                                      type: array
                                    mismatchLabelKeys:
                                      description: >-
                                        MismatchLabelKeys is a set of pod label keys to select which pods will be taken
                                        into consideration. The keys are used to lookup values from the incoming pod
                                        labels, those key-value labels are merged with `labelSelector` as `key notin
                                        (value)` to select the group of existing pods which pods will be taken into
                                        consideration for the incoming pod's pod (anti) affinity. Keys that don't exist in the
                                        incoming pod labels will be ignored. The default value is empty. The same key is
                                        forbidden to exist in both mismatchLabelKeys and labelSelector. Also, mismatchLabelKeys
                                        cannot be set when labelSelector isn't set.
                                      items:
                                        type: string
                                      type: array
                                    namespaceSelector:
                                      description: >-
                                        A label query over the set of namespaces that the term applies to. The term is
                                        applied to the union of the namespaces selected by this field and the ones listed
                                        in the namespaces field. null selector and null or empty namespaces list means
                                        "this pod's namespace". An empty selector ({}) matches all namespaces.
                                      properties:
                                        matchExpressions:
                                          description: >-
                                            matchExpressions is a list of label selector requirements. The requirements are
                                            ANDed.
                                          items:
                                            description: >-
                                              A label selector requirement is a selector that contains values, a key, and an
                                              operator that relates the key and values.
                                            properties:
                                              key:
                                                description: key is the label key that the selector applies to.
                                                type: string
                                              operator:
                                                description: >-
                                                  operator represents a key's relationship to a set of values. Valid operators
                                                  are In, NotIn, Exists and DoesNotExist.
                                                type: string
                                              values:
                                                description: >-
                                                  values is an array of string values. If the operator is In or NotIn, the values
                                                  array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                                  array must be empty. This array is replaced during a strategic merge patch.
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          description: >-
                                            matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                            matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                            "key", the operator is "In", and the values array contains only "value". The
                                            requirements are ANDed.
                                          type: object
                                      type: object
                                    namespaces:
                                      description: >-
                                        namespaces specifies a static list of namespace names that the term applies to.
                                        The term is applied to the union of the namespaces listed in this field and the
                                        ones selected by namespaceSelector. null or empty namespaces list and null
                                        namespaceSelector means "this pod's namespace".
                                      items:
                                        type: string
                                      type: array
                                    topologyKey:
                                      description: >-
                                        This pod should be co-located (affinity) or not co-located (anti-affinity) with
                                        the pods matching the labelSelector in the specified namespaces, where
                                        co-located is defined as running on a node whose value of the label with key topologyKey
                                        matches that of any node on which any of the selected pods is running. Empty
                                        topologyKey is not allowed.
                                      type: string
                                  required:
                                  - topologyKey
                                  type: object
                                weight:
                                  description: >-
                                    weight associated with matching the corresponding podAffinityTerm, in the range
                                    1-100.
                                  format: int32
                                  type: integer
                              required:
                              - podAffinityTerm
                              - weight
                              type: object
                            type: array
                          requiredDuringSchedulingIgnoredDuringExecution:
                            description: >-
                              If the anti-affinity requirements specified by this field are not met at
                              scheduling time, the pod will not be scheduled onto the node. If the anti-affinity
                              requirements specified by this field cease to be met at some point during pod
                              execution (e.g. due to a pod label update), the system may or may not try to eventually
                              evict the pod from its node. When there are multiple elements, the lists of nodes
                              corresponding to each podAffinityTerm are intersected, i.e. all terms must be
                              satisfied.
                            items:
                              description: >-
                                Defines a set of pods (namely those matching the labelSelector relative to the
                                given namespace(s)) that this pod should be co-located (affinity) or not
                                co-located (anti-affinity) with, where co-located is defined as running on a node whose
                                value of the label with key <topologyKey> matches that of any node on which a pod
                                of the set of pods is running
                              properties:
                                labelSelector:
                                  description: >-
                                    A label query over a set of resources, in this case pods. If it's null, this
                                    PodAffinityTerm matches with no Pods.
                                  properties:
                                    matchExpressions:
                                      description: >-
                                        matchExpressions is a list of label selector requirements. The requirements are
                                        ANDed.
                                      items:
                                        description: >-
                                          A label selector requirement is a selector that contains values, a key, and an
                                          operator that relates the key and values.
                                        properties:
                                          key:
                                            description: key is the label key that the selector applies to.
                                            type: string
                                          operator:
                                            description: >-
                                              operator represents a key's relationship to a set of values. Valid operators
                                              are In, NotIn, Exists and DoesNotExist.
                                            type: string
                                          values:
                                            description: >-
                                              values is an array of string values. If the operator is In or NotIn, the values
                                              array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                              array must be empty. This array is replaced during a strategic merge patch.
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      description: >-
                                        matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                        matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                        "key", the operator is "In", and the values array contains only "value". The
                                        requirements are ANDed.
                                      type: object
                                  type: object
                                matchLabelKeys:
                                  description: >-
                                    MatchLabelKeys is a set of pod label keys to select which pods will be taken
                                    into consideration. The keys are used to lookup values from the incoming pod
                                    labels, those key-value labels are merged with `labelSelector` as `key in (value)` to
                                    select the group of existing pods which pods will be taken into consideration for
                                    the incoming pod's pod (anti) affinity. Keys that don't exist in the incoming pod
                                    labels will be ignored. The default value is empty. The same key is forbidden to
                                    exist in both matchLabelKeys and labelSelector. Also, matchLabelKeys cannot be
                                    set when labelSelector isn't set.
                                  items:
                                    type: string
                                  type: array
                                mismatchLabelKeys:
                                  description: >-
                                    MismatchLabelKeys is a set of pod label keys to select which pods will be taken
                                    into consideration. The keys are used to lookup values from the incoming pod
                                    labels, those key-value labels are merged with `labelSelector` as `key notin
                                    (value)` to select the group of existing pods which pods will be taken into
                                    consideration for the incoming pod's pod (anti) affinity. Keys that don't exist in the
                                    incoming pod labels will be ignored. The default value is empty. The same key is
                                    forbidden to exist in both mismatchLabelKeys and labelSelector. Also, mismatchLabelKeys
                                    cannot be set when labelSelector isn't set.
                                  items:
                                    type: string
                                  type: array
                                namespaceSelector:
                                  description: >-
                                    A label query over the set of namespaces that the term applies to. The term is
                                    applied to the union of the namespaces selected by this field and the ones listed
                                    in the namespaces field. null selector and null or empty namespaces list means
                                    "this pod's namespace". An empty selector ({}) matches all namespaces.
                                  properties:
                                    matchExpressions:
                                      description: >-
                                        matchExpressions is a list of label selector requirements. The requirements are
                                        ANDed.
                                      items:
                                        description: >-
                                          A label selector requirement is a selector that contains values, a key, and an
                                          operator that relates the key and values.
                                        properties:
                                          key:
                                            description: key is the label key that the selector applies to.
                                            type: string
                                          operator:
                                            description: >-
                                              operator represents a key's relationship to a set of values. Valid operators
                                              are In, NotIn, Exists and DoesNotExist.
                                            type: string
                                          values:
                                            description: >-
                                              values is an array of string values. If the operator is In or NotIn, the values
                                              array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                              array must be empty. This array is replaced during a strategic merge patch.
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      description: >-
                                        matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                        matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                        "key", the operator is "In", and the values array contains only "value". The
                                        requirements are ANDed.
                                      type: object
                                  type: object
                                namespaces:
                                  description: >-
                                    namespaces specifies a static list of namespace names that the term applies to.
                                    The term is applied to the union of the namespaces listed in this field and the
                                    ones selected by namespaceSelector. null or empty namespaces list and null
                                    namespaceSelector means "this pod's namespace".
                                  items:
                                    type: string
                                  type: array
                                topologyKey:
                                  description: >-
                                    This pod should be co-located (affinity) or not co-located (anti-affinity) with
                                    the pods matching the labelSelector in the specified namespaces, where
                                    co-located is defined as running on a node whose value of the label with key topologyKey
                                    matches that of any node on which any of the selected pods is running. Empty
                                    topologyKey is not allowed.
                                  type: string
                              required:
                              - topologyKey
                              type: object
                            type: array
                        type: object
                    type: object
                  nodeSelector:
                    additionalProperties:
                      type: string
                    description: Labels that every VM's node must have.
                    type: object
                  priorityClassName:
                    description: The priority class of VMs that set none.
                    nullable: true
                    type: string
                  tolerations:
                    description: Node taints that every VM tolerates.
                    items:
                      description: >-
                        The pod this Toleration is attached to tolerates any taint that matches the
                        triple <key,value,effect> using the matching operator <operator>.
                      properties:
                        effect:
                          description: >-
                            Effect indicates the taint effect to match. Empty means match all taint
                            effects. When specified, allowed values are NoSchedule, PreferNoSchedule and NoExecute.
                          type: string
                        key:
                          description: >-
                            Key is the taint key that the toleration applies to. Empty means match all
                            taint keys. If the key is empty, operator must be Exists; this combination means to
                            match all values and all keys.
                          type: string
                        operator:
                          description: >-
                            Operator represents a key's relationship to the value. Valid operators are
                            Exists and Equal. Defaults to Equal. Exists is equivalent to wildcard for value, so
                            that a pod can tolerate all taints of a particular category.
                          type: string
                        tolerationSeconds:
                          description: >-
                            TolerationSeconds represents the period of time the toleration (which must be
                            of effect NoExecute, otherwise this field is ignored) tolerates the taint. By
                            default, it is not set, which means tolerate the taint forever (do not evict). Zero
                            and negative values will be treated as 0 (evict immediately) by the system.
                          format: int64
                          type: integer
                        value:
                          description: >-
                            Value is the taint value the toleration matches to. If the operator is Exists,
                            the value should be empty, otherwise just a regular string.
                          type: string
                      type: object
                    type: array
                type: object
            type: object
          status:
            description: The state of the installation.
            nullable: true
            properties:
              conditions:
                description: "`Available`, `Progressing` and `Degraded`."
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              observedGeneration:
                description: The generation of the spec that was last validated.
                format: int64
                nullable: true
                type: integer
              settings:
                description: >-
                  The settings in effect. While the spec is invalid, these are the last valid
                  settings.
                nullable: true
                properties:
                  allowedLinkLocalAddresses:
                    description: |-
                      The link-local and cloud metadata addresses that guests and importers may connect to. All others are blocked,
                      because clouds serve the node's credentials there. DNS queries to the pod's name servers are always allowed.
                    items:
                      format: ip
                      type: string
                    maxItems: 64
                    type: array
                  cpuAllocationRatio:
                    default: 1
                    description: A runner pod requests its guest's CPUs divided by this number.
                    format: int32
                    maximum: 1000.0
                    minimum: 1.0
                    type: integer
                  cpuModel:
                    default: host-model
                    description: "The CPU model of VMs that set none: `host-model`, `host-passthrough` or one of QEMU's models."
                    type: string
                  diskCache:
                    default: None
                    description: "The cache mode of PVC-backed disks: `None`, `WriteThrough` or `WriteBack`."
                    enum:
                    - None
                    - WriteThrough
                    - WriteBack
                    type: string
                  evictionStrategy:
                    description: >-
                      The eviction strategy of VMs that set no `evictionStrategy`. Defaults to
                      `LiveMigrateIfPossible`.
                    enum:
                    - None
                    - LiveMigrate
                    - LiveMigrateIfPossible
                    - null
                    nullable: true
                    type: string
                  featureGates:
                    default:
                      dataVolumes: true
                      dedicatedCpus: true
                      hostDevices: true
                      hostPassthroughCpu: false
                      hotplugInterfaces: true
                      hotplugVolumes: true
                      liveMigration: true
                    description: >-
                      The features that admission allows. Disabling a gate does not change existing
                      objects.
                    properties:
                      dataVolumes:
                        default: true
                        description: DataVolumes, and VMs that use them.
                        type: boolean
                      dedicatedCpus:
                        default: true
                        description: "`guest.dedicatedCpuPlacement`."
                        type: boolean
                      hostDevices:
                        default: true
                        description: "`guest.hostDevices`."
                        type: boolean
                      hostPassthroughCpu:
                        default: false
                        description: >-
                          The CPU model `host-passthrough`, which exposes the node's CPU to the guest
                          unchanged.
                        type: boolean
                      hotplugInterfaces:
                        default: true
                        description: Changing a running VM's `networks`.
                        type: boolean
                      hotplugVolumes:
                        default: true
                        description: Adding and removing the PVC-backed `disks` of a running VM.
                        type: boolean
                      liveMigration:
                        default: true
                        description: Migrations, and the eviction strategy `LiveMigrate`.
                        type: boolean
                    type: object
                  keepFailedPods:
                    default: 0
                    description: The number of failed runner pods of each VM that are retained for inspection.
                    format: int32
                    maximum: 100.0
                    minimum: 0.0
                    type: integer
                  largestVm:
                    description: The maximum guest size that admission allows.
                    nullable: true
                    properties:
                      cpus:
                        description: The maximum value of `guest.cpus.max`.
                        format: int32
                        minimum: 1.0
                        nullable: true
                        type: integer
                      memory:
                        description: The maximum memory that a guest may be scaled to.
                        nullable: true
                        pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                        x-kubernetes-int-or-string: true
                        x-kubernetes-validations:
                        - message: must be a non-negative integer quantity such as 256Mi
                          rule: "type(self) == int ? self >= 0 : self.matches('^[0-9]{1,6}([KMGT]i|[kMGT])?$')"
                    type: object
                  lostNodeTimeoutSeconds:
                    description: |-
                      The timeout, in seconds, after which a node that is not ready is treated as powered off, for VMs with no PVC or
                      overlay address. If the node is only partitioned, such a VM then runs twice. By default VMs wait until the node
                      is fenced.
                    format: int32
                    minimum: 1.0
                    nullable: true
                    type: integer
                  machineType:
                    default: pc-q35-10.0
                    description: QEMU's machine type, a version of `pc-q35`.
                    pattern: ^pc-q35-[0-9]{1,2}\.[0-9]$
                    type: string
                  maxHotplugRatio:
                    description: >-
                      An unset `max` defaults to `min` times this ratio. Defaults to 1, and to 4 for
                      a VM with an instance type.
                    format: int32
                    maximum: 64.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  memoryOverhead:
                    description: >-
                      The memory that a runner pod gets in addition to its guest's. By default it is
                      calculated from the VM's size.
                    nullable: true
                    pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be a non-negative integer quantity such as 256Mi
                      rule: "type(self) == int ? self >= 0 : self.matches('^[0-9]{1,6}([KMGT]i|[kMGT])?$')"
                  migrations:
                    default:
                      completionTimeoutPerGiB: 150
                      parallelOutboundPerNode: 2
                      parallelPerCluster: 5
                      progressTimeout: 150
                    description: Limits on live migrations.
                    properties:
                      bandwidth:
                        description: >-
                          The bandwidth limit of each migration, in bytes per second. It caps a
                          migration's `maxBandwidth`.
                        nullable: true
                        pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                        x-kubernetes-int-or-string: true
                        x-kubernetes-validations:
                        - message: must be a non-negative integer quantity such as 256Mi
                          rule: "type(self) == int ? self >= 0 : self.matches('^[0-9]{1,6}([KMGT]i|[kMGT])?$')"
                      completionTimeoutPerGiB:
                        default: 150
                        description: A migration's timeout, in seconds per GiB to copy.
                        format: int32
                        minimum: 1.0
                        type: integer
                      parallelOutboundPerNode:
                        default: 2
                        description: The maximum number of concurrent migrations from one node.
                        format: int32
                        minimum: 1.0
                        type: integer
                      parallelPerCluster:
                        default: 5
                        description: The maximum number of concurrent migrations. Others are queued.
                        format: int32
                        minimum: 1.0
                        type: integer
                      progressTimeout:
                        default: 150
                        description: The timeout, in seconds, after which a migration without progress is aborted.
                        format: int32
                        minimum: 1.0
                        type: integer
                    type: object
                  neonvmAutoscaling:
                    default: false
                    description: |-
                      Whether VMs with NeonVM's label `autoscaling.neon.tech/enabled` are autoscaled by Bellows. If false, they are
                      left to NeonVM's autoscaler.
                    type: boolean
                  overlayNetwork:
                    default:
                      ipam: neonvm-system/neonvm-ipam
                      network: neonvm-system/neonvm-overlay-for-vms
                    description: The network of VMs with an `extraNetwork`.
                    properties:
                      ipam:
                        default: neonvm-system/neonvm-ipam
                        description: >-
                          The NetworkAttachmentDefinition that lists the ranges of addresses, as
                          `namespace/name`.
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?/[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                        type: string
                      network:
                        default: neonvm-system/neonvm-overlay-for-vms
                        description: >-
                          The NetworkAttachmentDefinition of VMs that set no `multusNetwork`, as
                          `namespace/name`.
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?/[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                        type: string
                    type: object
                  permittedHostDevices:
                    default: {}
                    description: The host devices that VMs may request.
                    properties:
                      mediatedDevices:
                        description: Mediated devices, such as virtual GPUs.
                        items:
                          properties:
                            externalResourceProvider:
                              default: false
                              description: Whether another device plugin advertises the resource.
                              type: boolean
                            mdevNameSelector:
                              description: The name of the device's type, such as `GRID T4-1Q`.
                              minLength: 1
                              type: string
                            resourceName:
                              description: The extended resource that nodes advertise and a VM's `deviceName` refers to.
                              type: string
                          required:
                          - mdevNameSelector
                          - resourceName
                          type: object
                        type: array
                      pciHostDevices:
                        description: PCI functions that are bound to `vfio-pci`.
                        items:
                          properties:
                            externalResourceProvider:
                              default: false
                              description: Whether another device plugin advertises the resource.
                              type: boolean
                            pciVendorSelector:
                              description: The vendor's and the device's ID, such as `10de:1eb8`.
                              pattern: ^[0-9a-fA-F]{4}:[0-9a-fA-F]{4}$
                              type: string
                            resourceName:
                              description: >-
                                The extended resource that nodes advertise and a VM's `deviceName` refers to,
                                such as `nvidia.com/T4`.
                              type: string
                          required:
                          - pciVendorSelector
                          - resourceName
                          type: object
                        type: array
                    type: object
                  proxy:
                    description: >-
                      The HTTP proxy through which importers download, and runners read a plain
                      image's entrypoint.
                    nullable: true
                    properties:
                      httpProxy:
                        description: The proxy for `http` URLs, such as `http://proxy.example.com:3128`.
                        nullable: true
                        pattern: ^http://[^\s/]+/?$
                        type: string
                      httpsProxy:
                        description: The proxy for `https` URLs and for all registries.
                        nullable: true
                        pattern: ^http://[^\s/]+/?$
                        type: string
                      noProxy:
                        description: >-
                          The comma-separated domains, addresses and CIDR ranges that are reached without
                          a proxy.
                        nullable: true
                        type: string
                    type: object
                  resizePods:
                    default: true
                    description: >-
                      Whether a runner pod is resized with its guest. If false, it is sized for the
                      guest's `max`.
                    type: boolean
                  rolloutStrategy:
                    default: LiveUpdate
                    description: |-
                      `LiveUpdate` applies changes to size, disks and networks to the running guest. `Stage` defers them to its next
                      start.
                    enum:
                    - LiveUpdate
                    - Stage
                    type: string
                  runnerPodPatches:
                    description: A JSON Patch for every new runner pod, applied last.
                    items:
                      description: One operation of a JSON Patch (RFC 6902).
                      properties:
                        from:
                          description: The source path of `copy` and `move`.
                          nullable: true
                          type: string
                        op:
                          description: "`add`, `remove`, `replace`, `copy` or `move`."
                          enum:
                          - add
                          - remove
                          - replace
                          - copy
                          - move
                          type: string
                        path:
                          description: A JSON Pointer into the pod, such as `/spec/containers/0/env/-`.
                          type: string
                        value:
                          description: The value for `add` and `replace`.
                          x-kubernetes-preserve-unknown-fields: true
                      required:
                      - op
                      - path
                      type: object
                    maxItems: 64
                    type: array
                  smbios:
                    default: {}
                    description: The SMBIOS system information that guests see.
                    properties:
                      family:
                        description: The product's family.
                        nullable: true
                        type: string
                      manufacturer:
                        description: The system's vendor.
                        nullable: true
                        type: string
                      product:
                        description: The product's name.
                        nullable: true
                        type: string
                      sku:
                        description: The product's stock-keeping unit.
                        nullable: true
                        type: string
                      version:
                        description: The product's version.
                        nullable: true
                        type: string
                    type: object
                  storageAllocationRatio:
                    default: 1
                    description: |-
                      A runner pod requests, as ephemeral storage, the sizes that its VM declares for local disks divided by this
                      number.
                    format: int32
                    maximum: 1000.0
                    minimum: 1.0
                    type: integer
                  useEmulation:
                    default: false
                    description: >-
                      Emulates every guest instead of using KVM. This is slow, and meant for clusters
                      that have no KVM.
                    type: boolean
                  workloads:
                    description: Scheduling constraints for all runner pods, in addition to each VM's own.
                    nullable: true
                    properties:
                      affinity:
                        description: Scheduling constraints for every VM.
                        nullable: true
                        properties:
                          nodeAffinity:
                            description: Describes node affinity scheduling rules for the pod.
                            properties:
                              preferredDuringSchedulingIgnoredDuringExecution:
                                description: >-
                                  The scheduler will prefer to schedule pods to nodes that satisfy the affinity
                                  expressions specified by this field, but it may choose a node that violates one or
                                  more of the expressions. The node that is most preferred is the one with the
                                  greatest sum of weights, i.e. for each node that meets all of the scheduling
                                  requirements (resource request, requiredDuringScheduling affinity expressions, etc.),
                                  compute a sum by iterating through the elements of this field and adding "weight"
                                  to the sum if the node matches the corresponding matchExpressions; the node(s)
                                  with the highest sum are the most preferred.
                                items:
                                  description: >-
                                    An empty preferred scheduling term matches all objects with implicit weight 0
                                    (i.e. it's a no-op). A null preferred scheduling term matches no objects (i.e. is
                                    also a no-op).
                                  properties:
                                    preference:
                                      description: A node selector term, associated with the corresponding weight.
                                      properties:
                                        matchExpressions:
                                          description: A list of node selector requirements by node's labels.
                                          items:
                                            description: >-
                                              A node selector requirement is a selector that contains values, a key, and an
                                              operator that relates the key and values.
                                            properties:
                                              key:
                                                description: The label key that the selector applies to.
                                                type: string
                                              operator:
                                                description: >-
                                                  Represents a key's relationship to a set of values. Valid operators are In,
                                                  NotIn, Exists, DoesNotExist. Gt, and Lt.
                                                type: string
                                              values:
                                                description: >-
                                                  An array of string values. If the operator is In or NotIn, the values array
                                                  must be non-empty. If the operator is Exists or DoesNotExist, the values array must
                                                  be empty. If the operator is Gt or Lt, the values array must have a single
                                                  element, which will be interpreted as an integer. This array is replaced during a
                                                  strategic merge patch.
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchFields:
                                          description: A list of node selector requirements by node's fields.
                                          items:
                                            description: >-
                                              A node selector requirement is a selector that contains values, a key, and an
                                              operator that relates the key and values.
                                            properties:
                                              key:
                                                description: The label key that the selector applies to.
                                                type: string
                                              operator:
                                                description: >-
                                                  Represents a key's relationship to a set of values. Valid operators are In,
                                                  NotIn, Exists, DoesNotExist. Gt, and Lt.
                                                type: string
                                              values:
                                                description: >-
                                                  An array of string values. If the operator is In or NotIn, the values array
                                                  must be non-empty. If the operator is Exists or DoesNotExist, the values array must
                                                  be empty. If the operator is Gt or Lt, the values array must have a single
                                                  element, which will be interpreted as an integer. This array is replaced during a
                                                  strategic merge patch.
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                      type: object
                                    weight:
                                      description: >-
                                        Weight associated with matching the corresponding nodeSelectorTerm, in the
                                        range 1-100.
                                      format: int32
                                      type: integer
                                  required:
                                  - preference
                                  - weight
                                  type: object
                                type: array
                              requiredDuringSchedulingIgnoredDuringExecution:
                                description: >-
                                  If the affinity requirements specified by this field are not met at scheduling
                                  time, the pod will not be scheduled onto the node. If the affinity requirements
                                  specified by this field cease to be met at some point during pod execution (e.g.
                                  due to an update), the system may or may not try to eventually evict the pod from
                                  its node.
                                properties:
                                  nodeSelectorTerms:
                                    description: Required. A list of node selector terms. The terms are ORed.
                                    items:
                                      description: >-
                                        A null or empty node selector term matches no objects. The requirements of them
                                        are ANDed. The TopologySelectorTerm type implements a subset of the
                                        NodeSelectorTerm.
                                      properties:
                                        matchExpressions:
                                          description: A list of node selector requirements by node's labels.
                                          items:
                                            description: >-
                                              A node selector requirement is a selector that contains values, a key, and an
                                              operator that relates the key and values.
                                            properties:
                                              key:
                                                description: The label key that the selector applies to.
                                                type: string
                                              operator:
                                                description: >-
                                                  Represents a key's relationship to a set of values. Valid operators are In,
                                                  NotIn, Exists, DoesNotExist. Gt, and Lt.
                                                type: string
                                              values:
                                                description: >-
                                                  An array of string values. If the operator is In or NotIn, the values array
                                                  must be non-empty. If the operator is Exists or DoesNotExist, the values array must
                                                  be empty. If the operator is Gt or Lt, the values array must have a single
                                                  element, which will be interpreted as an integer. This array is replaced during a
                                                  strategic merge patch.
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchFields:
                                          description: A list of node selector requirements by node's fields.
                                          items:
                                            description: >-
                                              A node selector requirement is a selector that contains values, a key, and an
                                              operator that relates the key and values.
                                            properties:
                                              key:
                                                description: The label key that the selector applies to.
                                                type: string
                                              operator:
                                                description: >-
                                                  Represents a key's relationship to a set of values. Valid operators are In,
                                                  NotIn, Exists, DoesNotExist. Gt, and Lt.
                                                type: string
                                              values:
                                                description: >-
                                                  An array of string values. If the operator is In or NotIn, the values array
                                                  must be non-empty. If the operator is Exists or DoesNotExist, the values array must
                                                  be empty. If the operator is Gt or Lt, the values array must have a single
                                                  element, which will be interpreted as an integer. This array is replaced during a
                                                  strategic merge patch.
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                      type: object
                                    type: array
                                required:
                                - nodeSelectorTerms
                                type: object
                            type: object
                          podAffinity:
                            description: >-
                              Describes pod affinity scheduling rules (e.g. co-locate this pod in the same
                              node, zone, etc. as some other pod(s)).
                            properties:
                              preferredDuringSchedulingIgnoredDuringExecution:
                                description: >-
                                  The scheduler will prefer to schedule pods to nodes that satisfy the affinity
                                  expressions specified by this field, but it may choose a node that violates one or
                                  more of the expressions. The node that is most preferred is the one with the
                                  greatest sum of weights, i.e. for each node that meets all of the scheduling
                                  requirements (resource request, requiredDuringScheduling affinity expressions, etc.),
                                  compute a sum by iterating through the elements of this field and adding "weight"
                                  to the sum if the node has pods which matches the corresponding podAffinityTerm;
                                  the node(s) with the highest sum are the most preferred.
                                items:
                                  description: >-
                                    The weights of all of the matched WeightedPodAffinityTerm fields are added
                                    per-node to find the most preferred node(s)
                                  properties:
                                    podAffinityTerm:
                                      description: Required. A pod affinity term, associated with the corresponding weight.
                                      properties:
                                        labelSelector:
                                          description: >-
                                            A label query over a set of resources, in this case pods. If it's null, this
                                            PodAffinityTerm matches with no Pods.
                                          properties:
                                            matchExpressions:
                                              description: >-
                                                matchExpressions is a list of label selector requirements. The requirements are
                                                ANDed.
                                              items:
                                                description: >-
                                                  A label selector requirement is a selector that contains values, a key, and an
                                                  operator that relates the key and values.
                                                properties:
                                                  key:
                                                    description: key is the label key that the selector applies to.
                                                    type: string
                                                  operator:
                                                    description: >-
                                                      operator represents a key's relationship to a set of values. Valid operators
                                                      are In, NotIn, Exists and DoesNotExist.
                                                    type: string
                                                  values:
                                                    description: >-
                                                      values is an array of string values. If the operator is In or NotIn, the values
                                                      array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                                      array must be empty. This array is replaced during a strategic merge patch.
                                                    items:
                                                      type: string
                                                    type: array
                                                required:
                                                - key
                                                - operator
                                                type: object
                                              type: array
                                            matchLabels:
                                              additionalProperties:
                                                type: string
                                              description: >-
                                                matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                                matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                                "key", the operator is "In", and the values array contains only "value". The
                                                requirements are ANDed.
                                              type: object
                                          type: object
                                        matchLabelKeys:
                                          description: >-
                                            MatchLabelKeys is a set of pod label keys to select which pods will be taken
                                            into consideration. The keys are used to lookup values from the incoming pod
                                            labels, those key-value labels are merged with `labelSelector` as `key in (value)` to
                                            select the group of existing pods which pods will be taken into consideration for
                                            the incoming pod's pod (anti) affinity. Keys that don't exist in the incoming pod
                                            labels will be ignored. The default value is empty. The same key is forbidden to
                                            exist in both matchLabelKeys and labelSelector. Also, matchLabelKeys cannot be
                                            set when labelSelector isn't set.
                                          items:
                                            type: string
                                          type: array
                                        mismatchLabelKeys:
                                          description: >-
                                            MismatchLabelKeys is a set of pod label keys to select which pods will be taken
                                            into consideration. The keys are used to lookup values from the incoming pod
                                            labels, those key-value labels are merged with `labelSelector` as `key notin
                                            (value)` to select the group of existing pods which pods will be taken into
                                            consideration for the incoming pod's pod (anti) affinity. Keys that don't exist in the
                                            incoming pod labels will be ignored. The default value is empty. The same key is
                                            forbidden to exist in both mismatchLabelKeys and labelSelector. Also, mismatchLabelKeys
                                            cannot be set when labelSelector isn't set.
                                          items:
                                            type: string
                                          type: array
                                        namespaceSelector:
                                          description: >-
                                            A label query over the set of namespaces that the term applies to. The term is
                                            applied to the union of the namespaces selected by this field and the ones listed
                                            in the namespaces field. null selector and null or empty namespaces list means
                                            "this pod's namespace". An empty selector ({}) matches all namespaces.
                                          properties:
                                            matchExpressions:
                                              description: >-
                                                matchExpressions is a list of label selector requirements. The requirements are
                                                ANDed.
                                              items:
                                                description: >-
                                                  A label selector requirement is a selector that contains values, a key, and an
                                                  operator that relates the key and values.
                                                properties:
                                                  key:
                                                    description: key is the label key that the selector applies to.
                                                    type: string
                                                  operator:
                                                    description: >-
                                                      operator represents a key's relationship to a set of values. Valid operators
                                                      are In, NotIn, Exists and DoesNotExist.
                                                    type: string
                                                  values:
                                                    description: >-
                                                      values is an array of string values. If the operator is In or NotIn, the values
                                                      array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                                      array must be empty. This array is replaced during a strategic merge patch.
                                                    items:
                                                      type: string
                                                    type: array
                                                required:
                                                - key
                                                - operator
                                                type: object
                                              type: array
                                            matchLabels:
                                              additionalProperties:
                                                type: string
                                              description: >-
                                                matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                                matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                                "key", the operator is "In", and the values array contains only "value". The
                                                requirements are ANDed.
                                              type: object
                                          type: object
                                        namespaces:
                                          description: >-
                                            namespaces specifies a static list of namespace names that the term applies to.
                                            The term is applied to the union of the namespaces listed in this field and the
                                            ones selected by namespaceSelector. null or empty namespaces list and null
                                            namespaceSelector means "this pod's namespace".
                                          items:
                                            type: string
                                          type: array
                                        topologyKey:
                                          description: >-
                                            This pod should be co-located (affinity) or not co-located (anti-affinity) with
                                            the pods matching the labelSelector in the specified namespaces, where
                                            co-located is defined as running on a node whose value of the label with key topologyKey
                                            matches that of any node on which any of the selected pods is running. Empty
                                            topologyKey is not allowed.
                                          type: string
                                      required:
                                      - topologyKey
                                      type: object
                                    weight:
                                      description: >-
                                        weight associated with matching the corresponding podAffinityTerm, in the range
                                        1-100.
                                      format: int32
                                      type: integer
                                  required:
                                  - podAffinityTerm
                                  - weight
                                  type: object
                                type: array
                              requiredDuringSchedulingIgnoredDuringExecution:
                                description: >-
                                  If the affinity requirements specified by this field are not met at scheduling
                                  time, the pod will not be scheduled onto the node. If the affinity requirements
                                  specified by this field cease to be met at some point during pod execution (e.g.
                                  due to a pod label update), the system may or may not try to eventually evict the
                                  pod from its node. When there are multiple elements, the lists of nodes
                                  corresponding to each podAffinityTerm are intersected, i.e. all terms must be satisfied.
                                items:
                                  description: >-
                                    Defines a set of pods (namely those matching the labelSelector relative to the
                                    given namespace(s)) that this pod should be co-located (affinity) or not
                                    co-located (anti-affinity) with, where co-located is defined as running on a node whose
                                    value of the label with key <topologyKey> matches that of any node on which a pod
                                    of the set of pods is running
                                  properties:
                                    labelSelector:
                                      description: >-
                                        A label query over a set of resources, in this case pods. If it's null, this
                                        PodAffinityTerm matches with no Pods.
                                      properties:
                                        matchExpressions:
                                          description: >-
                                            matchExpressions is a list of label selector requirements. The requirements are
                                            ANDed.
                                          items:
                                            description: >-
                                              A label selector requirement is a selector that contains values, a key, and an
                                              operator that relates the key and values.
                                            properties:
                                              key:
                                                description: key is the label key that the selector applies to.
                                                type: string
                                              operator:
                                                description: >-
                                                  operator represents a key's relationship to a set of values. Valid operators
                                                  are In, NotIn, Exists and DoesNotExist.
                                                type: string
                                              values:
                                                description: >-
                                                  values is an array of string values. If the operator is In or NotIn, the values
                                                  array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                                  array must be empty. This array is replaced during a strategic merge patch.
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          description: >-
                                            matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                            matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                            "key", the operator is "In", and the values array contains only "value". The
                                            requirements are ANDed.
                                          type: object
                                      type: object
                                    matchLabelKeys:
                                      description: >-
                                        MatchLabelKeys is a set of pod label keys to select which pods will be taken
                                        into consideration. The keys are used to lookup values from the incoming pod
                                        labels, those key-value labels are merged with `labelSelector` as `key in (value)` to
                                        select the group of existing pods which pods will be taken into consideration for
                                        the incoming pod's pod (anti) affinity. Keys that don't exist in the incoming pod
                                        labels will be ignored. The default value is empty. The same key is forbidden to
                                        exist in both matchLabelKeys and labelSelector. Also, matchLabelKeys cannot be
                                        set when labelSelector isn't set.
                                      items:
                                        type: string
                                      type: array
                                    mismatchLabelKeys:
                                      description: >-
                                        MismatchLabelKeys is a set of pod label keys to select which pods will be taken
                                        into consideration. The keys are used to lookup values from the incoming pod
                                        labels, those key-value labels are merged with `labelSelector` as `key notin
                                        (value)` to select the group of existing pods which pods will be taken into
                                        consideration for the incoming pod's pod (anti) affinity. Keys that don't exist in the
                                        incoming pod labels will be ignored. The default value is empty. The same key is
                                        forbidden to exist in both mismatchLabelKeys and labelSelector. Also, mismatchLabelKeys
                                        cannot be set when labelSelector isn't set.
                                      items:
                                        type: string
                                      type: array
                                    namespaceSelector:
                                      description: >-
                                        A label query over the set of namespaces that the term applies to. The term is
                                        applied to the union of the namespaces selected by this field and the ones listed
                                        in the namespaces field. null selector and null or empty namespaces list means
                                        "this pod's namespace". An empty selector ({}) matches all namespaces.
                                      properties:
                                        matchExpressions:
                                          description: >-
                                            matchExpressions is a list of label selector requirements. The requirements are
                                            ANDed.
                                          items:
                                            description: >-
                                              A label selector requirement is a selector that contains values, a key, and an
                                              operator that relates the key and values.
                                            properties:
                                              key:
                                                description: key is the label key that the selector applies to.
                                                type: string
                                              operator:
                                                description: >-
                                                  operator represents a key's relationship to a set of values. Valid operators
                                                  are In, NotIn, Exists and DoesNotExist.
                                                type: string
                                              values:
                                                description: >-
                                                  values is an array of string values. If the operator is In or NotIn, the values
                                                  array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                                  array must be empty. This array is replaced during a strategic merge patch.
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          description: >-
                                            matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                            matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                            "key", the operator is "In", and the values array contains only "value". The
                                            requirements are ANDed.
                                          type: object
                                      type: object
                                    namespaces:
                                      description: >-
                                        namespaces specifies a static list of namespace names that the term applies to.
                                        The term is applied to the union of the namespaces listed in this field and the
                                        ones selected by namespaceSelector. null or empty namespaces list and null
                                        namespaceSelector means "this pod's namespace".
                                      items:
                                        type: string
                                      type: array
                                    topologyKey:
                                      description: >-
                                        This pod should be co-located (affinity) or not co-located (anti-affinity) with
                                        the pods matching the labelSelector in the specified namespaces, where
                                        co-located is defined as running on a node whose value of the label with key topologyKey
                                        matches that of any node on which any of the selected pods is running. Empty
                                        topologyKey is not allowed.
                                      type: string
                                  required:
                                  - topologyKey
                                  type: object
                                type: array
                            type: object
                          podAntiAffinity:
                            description: >-
                              Describes pod anti-affinity scheduling rules (e.g. avoid putting this pod in
                              the same node, zone, etc. as some other pod(s)).
                            properties:
                              preferredDuringSchedulingIgnoredDuringExecution:
                                description: >-
                                  The scheduler will prefer to schedule pods to nodes that satisfy the
                                  anti-affinity expressions specified by this field, but it may choose a node that violates
                                  one or more of the expressions. The node that is most preferred is the one with
                                  the greatest sum of weights, i.e. for each node that meets all of the scheduling
                                  requirements (resource request, requiredDuringScheduling anti-affinity expressions,
                                  etc.), compute a sum by iterating through the elements of this field and
                                  subtracting "weight" from the sum if the node has pods which matches the corresponding
                                  podAffinityTerm; the node(s) with the highest sum are the most preferred.
                                items:
                                  description: >-
                                    The weights of all of the matched WeightedPodAffinityTerm fields are added
                                    per-node to find the most preferred node(s)
                                  properties:
                                    podAffinityTerm:
                                      description: Required. A pod affinity term, associated with the corresponding weight.
                                      properties:
                                        labelSelector:
                                          description: >-
                                            A label query over a set of resources, in this case pods. If it's null, this
                                            PodAffinityTerm matches with no Pods.
                                          properties:
                                            matchExpressions:
                                              description: >-
                                                matchExpressions is a list of label selector requirements. The requirements are
                                                ANDed.
                                              items:
                                                description: >-
                                                  A label selector requirement is a selector that contains values, a key, and an
                                                  operator that relates the key and values.
                                                properties:
                                                  key:
                                                    description: key is the label key that the selector applies to.
                                                    type: string
                                                  operator:
                                                    description: >-
                                                      operator represents a key's relationship to a set of values. Valid operators
                                                      are In, NotIn, Exists and DoesNotExist.
                                                    type: string
                                                  values:
                                                    description: >-
                                                      values is an array of string values. If the operator is In or NotIn, the values
                                                      array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                                      array must be empty. This array is replaced during a strategic merge patch.
                                                    items:
                                                      type: string
                                                    type: array
                                                required:
                                                - key
                                                - operator
                                                type: object
                                              type: array
                                            matchLabels:
                                              additionalProperties:
                                                type: string
                                              description: >-
                                                matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                                matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                                "key", the operator is "In", and the values array contains only "value". The
                                                requirements are ANDed.
                                              type: object
                                          type: object
                                        matchLabelKeys:
                                          description: >-
                                            MatchLabelKeys is a set of pod label keys to select which pods will be taken
                                            into consideration. The keys are used to lookup values from the incoming pod
                                            labels, those key-value labels are merged with `labelSelector` as `key in (value)` to
                                            select the group of existing pods which pods will be taken into consideration for
                                            the incoming pod's pod (anti) affinity. Keys that don't exist in the incoming pod
                                            labels will be ignored. The default value is empty. The same key is forbidden to
                                            exist in both matchLabelKeys and labelSelector. Also, matchLabelKeys cannot be
                                            set when labelSelector isn't set.
                                          items:
                                            type: string
                                          type: array
                                        mismatchLabelKeys:
                                          description: >-
                                            MismatchLabelKeys is a set of pod label keys to select which pods will be taken
                                            into consideration. The keys are used to lookup values from the incoming pod
                                            labels, those key-value labels are merged with `labelSelector` as `key notin
                                            (value)` to select the group of existing pods which pods will be taken into
                                            consideration for the incoming pod's pod (anti) affinity. Keys that don't exist in the
                                            incoming pod labels will be ignored. The default value is empty. The same key is
                                            forbidden to exist in both mismatchLabelKeys and labelSelector. Also, mismatchLabelKeys
                                            cannot be set when labelSelector isn't set.
                                          items:
                                            type: string
                                          type: array
                                        namespaceSelector:
                                          description: >-
                                            A label query over the set of namespaces that the term applies to. The term is
                                            applied to the union of the namespaces selected by this field and the ones listed
                                            in the namespaces field. null selector and null or empty namespaces list means
                                            "this pod's namespace". An empty selector ({}) matches all namespaces.
                                          properties:
                                            matchExpressions:
                                              description: >-
                                                matchExpressions is a list of label selector requirements. The requirements are
                                                ANDed.
                                              items:
                                                description: >-
                                                  A label selector requirement is a selector that contains values, a key, and an
                                                  operator that relates the key and values.
                                                properties:
                                                  key:
                                                    description: key is the label key that the selector applies to.
                                                    type: string
                                                  operator:
                                                    description: >-
                                                      operator represents a key's relationship to a set of values. Valid operators
                                                      are In, NotIn, Exists and DoesNotExist.
                                                    type: string
                                                  values:
                                                    description: >-
                                                      values is an array of string values. If the operator is In or NotIn, the values
                                                      array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                                      array must be empty. This array is replaced during a strategic merge patch.
                                                    items:
                                                      type: string
                                                    type: array
                                                required:
                                                - key
                                                - operator
                                                type: object
                                              type: array
                                            matchLabels:
                                              additionalProperties:
                                                type: string
                                              description: >-
                                                matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                                matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                                "key", the operator is "In", and the values array contains only "value". The
                                                requirements are ANDed.
                                              type: object
                                          type: object
                                        namespaces:
                                          description: >-
                                            namespaces specifies a static list of namespace names that the term applies to.
                                            The term is applied to the union of the namespaces listed in this field and the
                                            ones selected by namespaceSelector. null or empty namespaces list and null
                                            namespaceSelector means "this pod's namespace".
                                          items:
                                            type: string
                                          type: array
                                        topologyKey:
                                          description: >-
                                            This pod should be co-located (affinity) or not co-located (anti-affinity) with
                                            the pods matching the labelSelector in the specified namespaces, where
                                            co-located is defined as running on a node whose value of the label with key topologyKey
                                            matches that of any node on which any of the selected pods is running. Empty
                                            topologyKey is not allowed.
                                          type: string
                                      required:
                                      - topologyKey
                                      type: object
                                    weight:
                                      description: >-
                                        weight associated with matching the corresponding podAffinityTerm, in the range
                                        1-100.
                                      format: int32
                                      type: integer
                                  required:
                                  - podAffinityTerm
                                  - weight
                                  type: object
                                type: array
                              requiredDuringSchedulingIgnoredDuringExecution:
                                description: >-
                                  If the anti-affinity requirements specified by this field are not met at
                                  scheduling time, the pod will not be scheduled onto the node. If the anti-affinity
                                  requirements specified by this field cease to be met at some point during pod
                                  execution (e.g. due to a pod label update), the system may or may not try to eventually
                                  evict the pod from its node. When there are multiple elements, the lists of nodes
                                  corresponding to each podAffinityTerm are intersected, i.e. all terms must be
                                  satisfied.
                                items:
                                  description: >-
                                    Defines a set of pods (namely those matching the labelSelector relative to the
                                    given namespace(s)) that this pod should be co-located (affinity) or not
                                    co-located (anti-affinity) with, where co-located is defined as running on a node whose
                                    value of the label with key <topologyKey> matches that of any node on which a pod
                                    of the set of pods is running
                                  properties:
                                    labelSelector:
                                      description: >-
                                        A label query over a set of resources, in this case pods. If it's null, this
                                        PodAffinityTerm matches with no Pods.
                                      properties:
                                        matchExpressions:
                                          description: >-
                                            matchExpressions is a list of label selector requirements. The requirements are
                                            ANDed.
                                          items:
                                            description: >-
                                              A label selector requirement is a selector that contains values, a key, and an
                                              operator that relates the key and values.
                                            properties:
                                              key:
                                                description: key is the label key that the selector applies to.
                                                type: string
                                              operator:
                                                description: >-
                                                  operator represents a key's relationship to a set of values. Valid operators
                                                  are In, NotIn, Exists and DoesNotExist.
                                                type: string
                                              values:
                                                description: >-
                                                  values is an array of string values. If the operator is In or NotIn, the values
                                                  array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                                  array must be empty. This array is replaced during a strategic merge patch.
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          description: >-
                                            matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                            matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                            "key", the operator is "In", and the values array contains only "value". The
                                            requirements are ANDed.
                                          type: object
                                      type: object
                                    matchLabelKeys:
                                      description: >-
                                        MatchLabelKeys is a set of pod label keys to select which pods will be taken
                                        into consideration. The keys are used to lookup values from the incoming pod
                                        labels, those key-value labels are merged with `labelSelector` as `key in (value)` to
                                        select the group of existing pods which pods will be taken into consideration for
                                        the incoming pod's pod (anti) affinity. Keys that don't exist in the incoming pod
                                        labels will be ignored. The default value is empty. The same key is forbidden to
                                        exist in both matchLabelKeys and labelSelector. Also, matchLabelKeys cannot be
                                        set when labelSelector isn't set.
                                      items:
                                        type: string
                                      type: array
                                    mismatchLabelKeys:
                                      description: >-
                                        MismatchLabelKeys is a set of pod label keys to select which pods will be taken
                                        into consideration. The keys are used to lookup values from the incoming pod
                                        labels, those key-value labels are merged with `labelSelector` as `key notin
                                        (value)` to select the group of existing pods which pods will be taken into
                                        consideration for the incoming pod's pod (anti) affinity. Keys that don't exist in the
                                        incoming pod labels will be ignored. The default value is empty. The same key is
                                        forbidden to exist in both mismatchLabelKeys and labelSelector. Also, mismatchLabelKeys
                                        cannot be set when labelSelector isn't set.
                                      items:
                                        type: string
                                      type: array
                                    namespaceSelector:
                                      description: >-
                                        A label query over the set of namespaces that the term applies to. The term is
                                        applied to the union of the namespaces selected by this field and the ones listed
                                        in the namespaces field. null selector and null or empty namespaces list means
                                        "this pod's namespace". An empty selector ({}) matches all namespaces.
                                      properties:
                                        matchExpressions:
                                          description: >-
                                            matchExpressions is a list of label selector requirements. The requirements are
                                            ANDed.
                                          items:
                                            description: >-
                                              A label selector requirement is a selector that contains values, a key, and an
                                              operator that relates the key and values.
                                            properties:
                                              key:
                                                description: key is the label key that the selector applies to.
                                                type: string
                                              operator:
                                                description: >-
                                                  operator represents a key's relationship to a set of values. Valid operators
                                                  are In, NotIn, Exists and DoesNotExist.
                                                type: string
                                              values:
                                                description: >-
                                                  values is an array of string values. If the operator is In or NotIn, the values
                                                  array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                                  array must be empty. This array is replaced during a strategic merge patch.
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          description: >-
                                            matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                            matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                            "key", the operator is "In", and the values array contains only "value". The
                                            requirements are ANDed.
                                          type: object
                                      type: object
                                    namespaces:
                                      description: >-
                                        namespaces specifies a static list of namespace names that the term applies to.
                                        The term is applied to the union of the namespaces listed in this field and the
                                        ones selected by namespaceSelector. null or empty namespaces list and null
                                        namespaceSelector means "this pod's namespace".
                                      items:
                                        type: string
                                      type: array
                                    topologyKey:
                                      description: >-
                                        This pod should be co-located (affinity) or not co-located (anti-affinity) with
                                        the pods matching the labelSelector in the specified namespaces, where
                                        co-located is defined as running on a node whose value of the label with key topologyKey
                                        matches that of any node on which any of the selected pods is running. Empty
                                        topologyKey is not allowed.
                                      type: string
                                  required:
                                  - topologyKey
                                  type: object
                                type: array
                            type: object
                        type: object
                      nodeSelector:
                        additionalProperties:
                          type: string
                        description: Labels that every VM's node must have.
                        type: object
                      priorityClassName:
                        description: The priority class of VMs that set none.
                        nullable: true
                        type: string
                      tolerations:
                        description: Node taints that every VM tolerates.
                        items:
                          description: >-
                            The pod this Toleration is attached to tolerates any taint that matches the
                            triple <key,value,effect> using the matching operator <operator>.
                          properties:
                            effect:
                              description: >-
                                Effect indicates the taint effect to match. Empty means match all taint
                                effects. When specified, allowed values are NoSchedule, PreferNoSchedule and NoExecute.
                              type: string
                            key:
                              description: >-
                                Key is the taint key that the toleration applies to. Empty means match all
                                taint keys. If the key is empty, operator must be Exists; this combination means to
                                match all values and all keys.
                              type: string
                            operator:
                              description: >-
                                Operator represents a key's relationship to the value. Valid operators are
                                Exists and Equal. Defaults to Equal. Exists is equivalent to wildcard for value, so
                                that a pod can tolerate all taints of a particular category.
                              type: string
                            tolerationSeconds:
                              description: >-
                                TolerationSeconds represents the period of time the toleration (which must be
                                of effect NoExecute, otherwise this field is ignored) tolerates the taint. By
                                default, it is not set, which means tolerate the taint forever (do not evict). Zero
                                and negative values will be treated as 0 (evict immediately) by the system.
                              format: int64
                              type: integer
                            value:
                              description: >-
                                Value is the taint value the toleration matches to. If the operator is Exists,
                                the value should be empty, otherwise just a regular string.
                              type: string
                          type: object
                        type: array
                    type: object
                type: object
              version:
                description: The controller's version.
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: VirtualMachineConfig
        type: object
        x-kubernetes-validations:
        - message: metadata.name must be default
          rule: self.metadata.name == 'default'
    served: true
    storage: true
    subresources:
      status: {}
