# Written by `cargo xtask generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: virtualmachines.vm.neon.tech
spec:
  group: vm.neon.tech
  names:
    kind: VirtualMachine
    plural: virtualmachines
    shortNames:
    - vm
    - vms
    singular: neonvm
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.printableStatus
      name: Status
      type: string
    - jsonPath: .status.ready
      name: Ready
      type: boolean
    - jsonPath: .status.cpus
      name: Cpus
      type: string
    - jsonPath: .status.memorySize
      name: Memory
      type: string
    - jsonPath: .status.podName
      name: Pod
      type: string
    - jsonPath: .status.restartCount
      name: Restarts
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.podIP
      name: IP
      priority: 1
      type: string
    - jsonPath: .status.node
      name: Node
      priority: 1
      type: string
    - jsonPath: .spec.guest.rootDisk.image
      name: Image
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: A QEMU virtual machine that runs in a pod and can be resized while it runs.
        properties:
          spec:
            description: |-
              The desired state of the VM. Changes to `guest.cpus.use`, `guest.memorySlots.use`, `autoscaling`, `paused`, the
              strategies, `overcommit`, `targetRevision`, `networks` and PVC-backed `disks` act on a running guest; any other
              change applies at the next start.
            properties:
              affinity:
                description: Scheduling constraints, as on a pod.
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
              autoscaling:
                description: >-
                  Sizes the running guest by its load, between `min` and `max`. `{}` enables it.
                  `use` is then the size at boot.
                nullable: true
                properties:
                  cpuTargetPercent:
                    default: 80
                    description: The CPU utilization to size the guest for, from 10 to 100.
                    format: int32
                    type: integer
                  memoryTargetPercent:
                    default: 75
                    description: >-
                      The memory utilization to size the guest for, from 10 to 100. It excludes the
                      page cache.
                    format: int32
                    type: integer
                  scaleDownDelaySeconds:
                    default: 60
                    description: How long demand must stay low before the guest is scaled down, from 5 to 86400.
                    format: int32
                    type: integer
                type: object
              cpuScalingMode:
                description: |-
                  How the number of CPUs changes. `QmpScaling`, the default, plugs and unplugs vCPUs. `SysfsScaling` gives the
                  guest all of them and takes them online and offline. Cannot change once set.
                enum:
                - QmpScaling
                - SysfsScaling
                - null
                nullable: true
                type: string
              dataVolumeTemplates:
                description: |-
                  DataVolumes that the VM creates and owns. Deleting the VM deletes them, with their data. One that already exists
                  is used and not owned, unless it has the annotation `vm.neon.tech/adopt: "true"`.
                items:
                  description: A DataVolume that a VM creates and owns.
                  properties:
                    metadata:
                      description: The DataVolume's name, labels and annotations.
                      properties:
                        annotations:
                          additionalProperties:
                            type: string
                          description: Annotations for the DataVolume and its PVC.
                          type: object
                        labels:
                          additionalProperties:
                            type: string
                          description: Labels for the DataVolume and its PVC.
                          type: object
                        name:
                          description: The name of the DataVolume and of its PVC.
                          type: string
                      required:
                      - name
                      type: object
                    spec:
                      description: >-
                        The PVC to create, and its content. Changes do not affect an existing
                        DataVolume.
                      properties:
                        pvc:
                          description: An alias of `storage`.
                          nullable: true
                          properties:
                            accessModes:
                              description: Defaults to `ReadWriteOnce`. Live migration needs `ReadWriteMany`.
                              items:
                                enum:
                                - ReadWriteOnce
                                - ReadWriteOncePod
                                - ReadWriteMany
                                - ReadOnlyMany
                                type: string
                              nullable: true
                              type: array
                            resources:
                              description: The PVC's size.
                              properties:
                                requests:
                                  description: The PVC's resource requests.
                                  properties:
                                    storage:
                                      description: The size, such as `10Gi`.
                                      pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                                      x-kubernetes-int-or-string: true
                                  required:
                                  - storage
                                  type: object
                              required:
                              - requests
                              type: object
                            selector:
                              description: Labels that the PersistentVolume must have.
                              nullable: true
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
                            storageClassName:
                              description: Defaults to the cluster's default class.
                              nullable: true
                              type: string
                            volumeMode:
                              description: "`Filesystem`, the default, or `Block`."
                              enum:
                              - Filesystem
                              - Block
                              - null
                              nullable: true
                              type: string
                            volumeName:
                              description: The PersistentVolume to bind to.
                              nullable: true
                              type: string
                          required:
                          - resources
                          type: object
                        source:
                          description: "The source of the disk: one of `blank`, `http`, `registry` and `pvc`."
                          oneOf:
                          - required:
                            - blank
                          - required:
                            - http
                          - required:
                            - registry
                          - required:
                            - pvc
                          properties:
                            blank:
                              description: An empty disk.
                              type: object
                            http:
                              description: >-
                                A raw or qcow2 image on a web server, which may be compressed with gzip, xz or
                                zstd.
                              properties:
                                checksum:
                                  description: "The hash of the file as it is served: `sha256:` or `sha512:`, and hexadecimal digits."
                                  nullable: true
                                  pattern: ^(sha256:[0-9a-fA-F]{64}|sha512:[0-9a-fA-F]{128})$
                                  type: string
                                secretRef:
                                  description: >-
                                    A Secret with `username` and `password`, with the server's CA as `ca.crt`, or
                                    with both.
                                  maxLength: 253
                                  nullable: true
                                  pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                  type: string
                                url:
                                  description: An `http://` or `https://` URL. Redirects are followed.
                                  maxLength: 8192
                                  pattern: ^https?://[^\s/]\S*$
                                  type: string
                              required:
                              - url
                              type: object
                            pvc:
                              description: A copy of the disk on another PVC.
                              properties:
                                name:
                                  description: The PVC to copy. The copy waits until no pod uses it.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                  type: string
                                namespace:
                                  description: |-
                                    The namespace of the source PVC, if it differs. That requires permission to create `datavolumes/source` or pods
                                    there.
                                  maxLength: 63
                                  nullable: true
                                  pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                                  type: string
                              required:
                              - name
                              type: object
                            registry:
                              description: A container image with a disk in `/disk/`, or at `/disk.qcow2`.
                              properties:
                                secretRef:
                                  description: An image pull secret. It may contain the registry's CA as `ca.crt`.
                                  maxLength: 253
                                  nullable: true
                                  pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                  type: string
                                url:
                                  description: >-
                                    The image's name, with or without `docker://` before it. With `http://`, the
                                    registry is reached without TLS.
                                  maxLength: 1024
                                  pattern: ^(docker://|http://)?[a-zA-Z0-9][\w.:@-]*(/[\w.:@-]+)*$
                                  type: string
                              required:
                              - url
                              type: object
                          type: object
                        storage:
                          description: The PVC to create.
                          nullable: true
                          properties:
                            accessModes:
                              description: Defaults to `ReadWriteOnce`. Live migration needs `ReadWriteMany`.
                              items:
                                enum:
                                - ReadWriteOnce
                                - ReadWriteOncePod
                                - ReadWriteMany
                                - ReadOnlyMany
                                type: string
                              nullable: true
                              type: array
                            resources:
                              description: The PVC's size.
                              properties:
                                requests:
                                  description: The PVC's resource requests.
                                  properties:
                                    storage:
                                      description: The size, such as `10Gi`.
                                      pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                                      x-kubernetes-int-or-string: true
                                  required:
                                  - storage
                                  type: object
                              required:
                              - requests
                              type: object
                            selector:
                              description: Labels that the PersistentVolume must have.
                              nullable: true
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
                            storageClassName:
                              description: Defaults to the cluster's default class.
                              nullable: true
                              type: string
                            volumeMode:
                              description: "`Filesystem`, the default, or `Block`."
                              enum:
                              - Filesystem
                              - Block
                              - null
                              nullable: true
                              type: string
                            volumeName:
                              description: The PersistentVolume to bind to.
                              nullable: true
                              type: string
                          required:
                          - resources
                          type: object
                      required:
                      - source
                      type: object
                      x-kubernetes-validations:
                      - message: exactly one of storage and pvc must be set
                        rule: has(self.pvc) != has(self.storage)
                  required:
                  - metadata
                  - spec
                  type: object
                type: array
              disks:
                description: Disks and file systems besides the root disk.
                items:
                  description: A disk or file system of the guest. It has exactly one source.
                  properties:
                    bus:
                      description: >-
                        The disk's bus. Defaults to `virtio`, and for a PVC to `scsi`, which supports
                        hotplug.
                      enum:
                      - virtio
                      - scsi
                      - sata
                      - null
                      nullable: true
                      type: string
                    cloudInitNoCloud:
                      description: A NoCloud data source for cloud-init.
                      nullable: true
                      properties:
                        networkData:
                          description: Network configuration, as text.
                          nullable: true
                          type: string
                        networkDataBase64:
                          description: Network configuration, in base64.
                          nullable: true
                          type: string
                        networkDataSecretRef:
                          description: A Secret whose key `networkdata` contains the network configuration.
                          nullable: true
                          properties:
                            name:
                              description: "Name of the referent. This field is effectively required, but due to backwards compatibility is allowed to be empty. Instances of this type with an empty value here are almost certainly wrong. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names"
                              type: string
                          required:
                          - name
                          type: object
                        secretRef:
                          description: A Secret whose key `userdata` contains the user data.
                          nullable: true
                          properties:
                            name:
                              description: "Name of the referent. This field is effectively required, but due to backwards compatibility is allowed to be empty. Instances of this type with an empty value here are almost certainly wrong. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names"
                              type: string
                          required:
                          - name
                          type: object
                        userData:
                          description: User data, as text.
                          nullable: true
                          type: string
                        userDataBase64:
                          description: User data, in base64.
                          nullable: true
                          type: string
                      type: object
                    configMap:
                      description: The files of a ConfigMap.
                      nullable: true
                      properties:
                        defaultMode:
                          description: "defaultMode is optional: mode bits used to set permissions on created files by default. Must be an octal value between 0000 and 0777 or a decimal value between 0 and 511. YAML accepts both octal and decimal values, JSON requires decimal values for mode bits. Defaults to 0644. Directories within the path are not affected by this setting. This might be in conflict with other options that affect the file mode, like fsGroup, and the result can be other mode bits set."
                          format: int32
                          type: integer
                        items:
                          description: >-
                            items if unspecified, each key-value pair in the Data field of the referenced
                            ConfigMap will be projected into the volume as a file whose name is the key and
                            content is the value. If specified, the listed keys will be projected into the
                            specified paths, and unlisted keys will not be present. If a key is specified which
                            is not present in the ConfigMap, the volume setup will error unless it is marked
                            optional. Paths must be relative and may not contain the '..' path or start with
                            '..'.
                          items:
                            description: Maps a string key to a path within a volume.
                            properties:
                              key:
                                description: key is the key to project.
                                type: string
                              mode:
                                description: "mode is Optional: mode bits used to set permissions on this file. Must be an octal value between 0000 and 0777 or a decimal value between 0 and 511. YAML accepts both octal and decimal values, JSON requires decimal values for mode bits. If not specified, the volume defaultMode will be used. This might be in conflict with other options that affect the file mode, like fsGroup, and the result can be other mode bits set."
                                format: int32
                                type: integer
                              path:
                                description: >-
                                  path is the relative path of the file to map the key to. May not be an absolute
                                  path. May not contain the path element '..'. May not start with the string '..'.
                                type: string
                            required:
                            - key
                            - path
                            type: object
                          type: array
                        name:
                          description: "Name of the referent. This field is effectively required, but due to backwards compatibility is allowed to be empty. Instances of this type with an empty value here are almost certainly wrong. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names"
                          type: string
                        optional:
                          description: optional specify whether the ConfigMap or its keys must be defined
                          type: boolean
                      required:
                      - name
                      type: object
                    containerDisk:
                      description: A disk from a container image. Writes are discarded when the run ends.
                      nullable: true
                      properties:
                        image:
                          description: A container image with one qcow2 or raw file in `/disk/`.
                          type: string
                        imagePullPolicy:
                          description: The image pull policy. Defaults to `IfNotPresent`.
                          enum:
                          - Always
                          - IfNotPresent
                          - Never
                          - null
                          nullable: true
                          type: string
                      required:
                      - image
                      type: object
                    dataVolume:
                      description: The PVC of a DataVolume. The disk is attached once the PVC is populated.
                      nullable: true
                      properties:
                        name:
                          description: A DataVolume in the VM's namespace, or one of its `dataVolumeTemplates`.
                          type: string
                      required:
                      - name
                      type: object
                    emptyDisk:
                      description: A new, empty file system that lasts for one run of the VM.
                      nullable: true
                      properties:
                        discard:
                          description: Whether the guest's discard requests free space on the node.
                          nullable: true
                          type: boolean
                        enableQuotas:
                          description: Whether the file system supports project quotas.
                          nullable: true
                          type: boolean
                        size:
                          description: The disk's size. It counts as the pod's ephemeral storage.
                          pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                          x-kubernetes-int-or-string: true
                      required:
                      - size
                      type: object
                    mountPath:
                      description: |-
                        The mount point in the guest. Without it the disk is only attached. A `tmpfs` needs one, and
                        `cloudInitNoCloud` takes none.
                      nullable: true
                      type: string
                    name:
                      description: The disk's name, unique in the VM and at most 32 characters.
                      type: string
                    persistentVolumeClaim:
                      description: "A PVC: its file `disk.img`, or the whole of a Block volume."
                      nullable: true
                      properties:
                        claimName:
                          description: A PersistentVolumeClaim in the VM's namespace.
                          type: string
                      required:
                      - claimName
                      type: object
                    readOnly:
                      default: false
                      description: Whether the guest may only read the disk.
                      type: boolean
                    secret:
                      description: The files of a Secret.
                      nullable: true
                      properties:
                        defaultMode:
                          description: "defaultMode is Optional: mode bits used to set permissions on created files by default. Must be an octal value between 0000 and 0777 or a decimal value between 0 and 511. YAML accepts both octal and decimal values, JSON requires decimal values for mode bits. Defaults to 0644. Directories within the path are not affected by this setting. This might be in conflict with other options that affect the file mode, like fsGroup, and the result can be other mode bits set."
                          format: int32
                          type: integer
                        items:
                          description: >-
                            items If unspecified, each key-value pair in the Data field of the referenced
                            Secret will be projected into the volume as a file whose name is the key and
                            content is the value. If specified, the listed keys will be projected into the
                            specified paths, and unlisted keys will not be present. If a key is specified which is
                            not present in the Secret, the volume setup will error unless it is marked
                            optional. Paths must be relative and may not contain the '..' path or start with '..'.
                          items:
                            description: Maps a string key to a path within a volume.
                            properties:
                              key:
                                description: key is the key to project.
                                type: string
                              mode:
                                description: "mode is Optional: mode bits used to set permissions on this file. Must be an octal value between 0000 and 0777 or a decimal value between 0 and 511. YAML accepts both octal and decimal values, JSON requires decimal values for mode bits. If not specified, the volume defaultMode will be used. This might be in conflict with other options that affect the file mode, like fsGroup, and the result can be other mode bits set."
                                format: int32
                                type: integer
                              path:
                                description: >-
                                  path is the relative path of the file to map the key to. May not be an absolute
                                  path. May not contain the path element '..'. May not start with the string '..'.
                                type: string
                            required:
                            - key
                            - path
                            type: object
                          type: array
                        optional:
                          description: optional field specify whether the Secret or its keys must be defined
                          type: boolean
                        secretName:
                          description: "secretName is the name of the secret in the pod's namespace to use. More info: https://kubernetes.io/docs/concepts/storage/volumes#secret"
                          type: string
                      type: object
                    tmpfs:
                      description: A file system in the guest's memory.
                      nullable: true
                      properties:
                        size:
                          description: The file system's maximum size.
                          pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                          x-kubernetes-int-or-string: true
                      required:
                      - size
                      type: object
                    watch:
                      default: false
                      description: >-
                        Whether changes to a `configMap` or `secret` are propagated to the running
                        guest.
                      type: boolean
                  required:
                  - name
                  type: object
                type: array
              enableAcceleration:
                default: true
                description: >-
                  Whether the guest runs under KVM. If false, it is emulated, which is slow but
                  does not require `/dev/kvm`.
                type: boolean
              enableNetworkMonitoring:
                default: false
                description: Whether `/metrics` on `runnerPort` counts the guest's traffic.
                type: boolean
              enableQmpManual:
                description: |-
                  Whether QEMU listens on `qmpManual`. That port has no authentication, so every container of the pod, and every
                  user who may forward its ports, then controls the guest.
                type: boolean
              enableSSH:
                default: true
                description: Whether `ssh guest-vm` in the runner container logs in to the guest as root.
                type: boolean
              evictionStrategy:
                description: |-
                  How an eviction is handled. `None` stops the guest. `LiveMigrate` migrates the VM, and blocks the eviction while
                  that is impossible. `LiveMigrateIfPossible` stops the guest only if it cannot be migrated. The cluster's
                  configuration has the default.
                enum:
                - None
                - LiveMigrate
                - LiveMigrateIfPossible
                - null
                nullable: true
                type: string
              extraInitContainers:
                description: Containers that run before the runner. Requires permission to create pods.
                items:
                  description: A single application container that you want to run within a pod.
                  properties:
                    args:
                      description: "Arguments to the entrypoint. The container image's CMD is used if this is not provided. Variable references $(VAR_NAME) are expanded using the container's environment. If a variable cannot be resolved, the reference in the input string will be unchanged. Double $$ are reduced to a single $, which allows for escaping the $(VAR_NAME) syntax: i.e. \"$$(VAR_NAME)\" will produce the string literal \"$(VAR_NAME)\". Escaped references will never be expanded, regardless of whether the variable exists or not. Cannot be updated. More info: https://kubernetes.io/docs/tasks/inject-data-application/define-command-argument-container/#running-a-command-in-a-shell"
                      items:
                        type: string
                      type: array
                    command:
                      description: "Entrypoint array. Not executed within a shell. The container image's ENTRYPOINT is used if this is not provided. Variable references $(VAR_NAME) are expanded using the container's environment. If a variable cannot be resolved, the reference in the input string will be unchanged. Double $$ are reduced to a single $, which allows for escaping the $(VAR_NAME) syntax: i.e. \"$$(VAR_NAME)\" will produce the string literal \"$(VAR_NAME)\". Escaped references will never be expanded, regardless of whether the variable exists or not. Cannot be updated. More info: https://kubernetes.io/docs/tasks/inject-data-application/define-command-argument-container/#running-a-command-in-a-shell"
                      items:
                        type: string
                      type: array
                    env:
                      description: List of environment variables to set in the container. Cannot be updated.
                      items:
                        description: EnvVar represents an environment variable present in a Container.
                        properties:
                          name:
                            description: >-
                              Name of the environment variable. May consist of any printable ASCII characters
                              except '='.
                            type: string
                          value:
                            description: "Variable references $(VAR_NAME) are expanded using the previously defined environment variables in the container and any service environment variables. If a variable cannot be resolved, the reference in the input string will be unchanged. Double $$ are reduced to a single $, which allows for escaping the $(VAR_NAME) syntax: i.e. \"$$(VAR_NAME)\" will produce the string literal \"$(VAR_NAME)\". Escaped references will never be expanded, regardless of whether the variable exists or not. Defaults to \"\"."
                            type: string
                          valueFrom:
                            description: >-
                              Source for the environment variable's value. Cannot be used if value is not
                              empty.
                            properties:
                              configMapKeyRef:
                                description: Selects a key of a ConfigMap.
                                properties:
                                  key:
                                    description: The key to select.
                                    type: string
                                  name:
                                    description: "Name of the referent. This field is effectively required, but due to backwards compatibility is allowed to be empty. Instances of this type with an empty value here are almost certainly wrong. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names"
                                    type: string
                                  optional:
                                    description: Specify whether the ConfigMap or its key must be defined
                                    type: boolean
                                required:
                                - key
                                - name
                                type: object
                              fieldRef:
                                description: "Selects a field of the pod: supports metadata.name, metadata.namespace, `metadata.labels['<KEY>']`, `metadata.annotations['<KEY>']`, spec.nodeName, spec.serviceAccountName, status.hostIP, status.podIP, status.podIPs."
                                properties:
                                  apiVersion:
                                    description: Version of the schema the FieldPath is written in terms of, defaults to "v1".
                                    type: string
                                  fieldPath:
                                    description: Path of the field to select in the specified API version.
                                    type: string
                                required:
                                - fieldPath
                                type: object
                              fileKeyRef:
                                description: >-
                                  FileKeyRef selects a key of the env file. Requires the EnvFiles feature gate to
                                  be enabled.
                                properties:
                                  key:
                                    description: >-
                                      The key within the env file. An invalid key will prevent the pod from starting.
                                      The keys defined within a source may consist of any printable ASCII characters
                                      except '='. During Alpha stage of the EnvFiles feature gate, the key size is
                                      limited to 128 characters.
                                    type: string
                                  optional:
                                    description: |-
                                      Specify whether the file or its key must be defined. If the file or key does not exist, then the env var is not published. If optional is set to true and the specified key does not exist, the environment variable will not be set in the Pod's containers.

                                      If optional is set to false and the specified key does not exist, an error will be returned during Pod creation.
                                    type: boolean
                                  path:
                                    description: >-
                                      The path within the volume from which to select the file. Must be relative and
                                      may not contain the '..' path or start with '..'.
                                    type: string
                                  volumeName:
                                    description: The name of the volume mount containing the env file.
                                    type: string
                                required:
                                - key
                                - path
                                - volumeName
                                type: object
                              resourceFieldRef:
                                description: "Selects a resource of the container: only resources limits and requests (limits.cpu, limits.memory, limits.ephemeral-storage, requests.cpu, requests.memory and requests.ephemeral-storage) are currently supported."
                                properties:
                                  containerName:
                                    description: "Container name: required for volumes, optional for env vars"
                                    type: string
                                  divisor:
                                    description: Specifies the output format of the exposed resources, defaults to "1"
                                    nullable: true
                                    x-kubernetes-int-or-string: true
                                  resource:
                                    description: "Required: resource to select"
                                    type: string
                                required:
                                - resource
                                type: object
                              secretKeyRef:
                                description: Selects a key of a secret in the pod's namespace
                                properties:
                                  key:
                                    description: The key of the secret to select from.  Must be a valid secret key.
                                    type: string
                                  name:
                                    description: "Name of the referent. This field is effectively required, but due to backwards compatibility is allowed to be empty. Instances of this type with an empty value here are almost certainly wrong. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names"
                                    type: string
                                  optional:
                                    description: Specify whether the Secret or its key must be defined
                                    type: boolean
                                required:
                                - key
                                - name
                                type: object
                            type: object
                        required:
                        - name
                        type: object
                      type: array
                    envFrom:
                      description: >-
                        List of sources to populate environment variables in the container. The keys
                        defined within a source may consist of any printable ASCII characters except '='.
                        When a key exists in multiple sources, the value associated with the last source
                        will take precedence. Values defined by an Env with a duplicate key will take
                        precedence. Cannot be updated.
                      items:
                        description: EnvFromSource represents the source of a set of ConfigMaps or Secrets
                        properties:
                          configMapRef:
                            description: The ConfigMap to select from
                            properties:
                              name:
                                description: "Name of the referent. This field is effectively required, but due to backwards compatibility is allowed to be empty. Instances of this type with an empty value here are almost certainly wrong. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names"
                                type: string
                              optional:
                                description: Specify whether the ConfigMap must be defined
                                type: boolean
                            required:
                            - name
                            type: object
                          prefix:
                            description: >-
                              Optional text to prepend to the name of each environment variable. May consist
                              of any printable ASCII characters except '='.
                            type: string
                          secretRef:
                            description: The Secret to select from
                            properties:
                              name:
                                description: "Name of the referent. This field is effectively required, but due to backwards compatibility is allowed to be empty. Instances of this type with an empty value here are almost certainly wrong. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names"
                                type: string
                              optional:
                                description: Specify whether the Secret must be defined
                                type: boolean
                            required:
                            - name
                            type: object
                        type: object
                      type: array
                    image:
                      description: "Container image name. More info: https://kubernetes.io/docs/concepts/containers/images This field is optional to allow higher level config management to default or override container images in workload controllers like Deployments and StatefulSets."
                      type: string
                    imagePullPolicy:
                      description: "Image pull policy. One of Always, Never, IfNotPresent. Defaults to Always if :latest tag is specified, or IfNotPresent otherwise. Cannot be updated. More info: https://kubernetes.io/docs/concepts/containers/images#updating-images"
                      type: string
                    lifecycle:
                      description: >-
                        Actions that the management system should take in response to container
                        lifecycle events. Cannot be updated.
                      properties:
                        postStart:
                          description: "PostStart is called immediately after a container is created. If the handler fails, the container is terminated and restarted according to its restart policy. Other management of the container blocks until the hook completes. More info: https://kubernetes.io/docs/concepts/containers/container-lifecycle-hooks/#container-hooks"
                          properties:
                            exec:
                              description: Exec specifies a command to execute in the container.
                              properties:
                                command:
                                  description: >-
                                    Command is the command line to execute inside the container, the working
                                    directory for the command  is root ('/') in the container's filesystem. The command is
                                    simply exec'd, it is not run inside a shell, so traditional shell instructions
                                    ('|', etc) won't work. To use a shell, you need to explicitly call out to that
                                    shell. Exit status of 0 is treated as live/healthy and non-zero is unhealthy.
                                  items:
                                    type: string
                                  type: array
                              type: object
                            httpGet:
                              description: HTTPGet specifies an HTTP GET request to perform.
                              properties:
                                host:
                                  description: >-
                                    Host name to connect to, defaults to the pod IP. You probably want to set
                                    "Host" in httpHeaders instead.
                                  type: string
                                httpHeaders:
                                  description: Custom headers to set in the request. HTTP allows repeated headers.
                                  items:
                                    description: HTTPHeader describes a custom header to be used in HTTP probes
                                    properties:
                                      name:
                                        description: >-
                                          The header field name. This will be canonicalized upon output, so case-variant
                                          names will be understood as the same header.
                                        type: string
                                      value:
                                        description: The header field value
                                        type: string
                                    required:
                                    - name
                                    - value
                                    type: object
                                  type: array
                                path:
                                  description: Path to access on the HTTP server.
                                  type: string
                                port:
                                  description: >-
                                    Name or number of the port to access on the container. Number must be in the
                                    range 1 to 65535. Name must be an IANA_SVC_NAME.
                                  x-kubernetes-int-or-string: true
                                scheme:
                                  description: Scheme to use for connecting to the host. Defaults to HTTP.
                                  type: string
                              required:
                              - port
                              type: object
                            sleep:
                              description: Sleep represents a duration that the container should sleep.
                              properties:
                                seconds:
                                  description: Seconds is the number of seconds to sleep.
                                  format: int64
                                  type: integer
                              required:
                              - seconds
                              type: object
                            tcpSocket:
                              description: >-
                                Deprecated. TCPSocket is NOT supported as a LifecycleHandler and kept for
                                backward compatibility. There is no validation of this field and lifecycle hooks will
                                fail at runtime when it is specified.
                              properties:
                                host:
                                  description: "Optional: Host name to connect to, defaults to the pod IP."
                                  type: string
                                port:
                                  description: >-
                                    Number or name of the port to access on the container. Number must be in the
                                    range 1 to 65535. Name must be an IANA_SVC_NAME.
                                  x-kubernetes-int-or-string: true
                              required:
                              - port
                              type: object
                          type: object
                        preStop:
                          description: "PreStop is called immediately before a container is terminated due to an API request or management event such as liveness/startup probe failure, preemption, resource contention, etc. The handler is not called if the container crashes or exits. The Pod's termination grace period countdown begins before the PreStop hook is executed. Regardless of the outcome of the handler, the container will eventually terminate within the Pod's termination grace period (unless delayed by finalizers). Other management of the container blocks until the hook completes or until the termination grace period is reached. More info: https://kubernetes.io/docs/concepts/containers/container-lifecycle-hooks/#container-hooks"
                          properties:
                            exec:
                              description: Exec specifies a command to execute in the container.
                              properties:
                                command:
                                  description: >-
                                    Command is the command line to execute inside the container, the working
                                    directory for the command  is root ('/') in the container's filesystem. The command is
                                    simply exec'd, it is not run inside a shell, so traditional shell instructions
                                    ('|', etc) won't work. To use a shell, you need to explicitly call out to that
                                    shell. Exit status of 0 is treated as live/healthy and non-zero is unhealthy.
                                  items:
                                    type: string
                                  type: array
                              type: object
                            httpGet:
                              description: HTTPGet specifies an HTTP GET request to perform.
                              properties:
                                host:
                                  description: >-
                                    Host name to connect to, defaults to the pod IP. You probably want to set
                                    "Host" in httpHeaders instead.
                                  type: string
                                httpHeaders:
                                  description: Custom headers to set in the request. HTTP allows repeated headers.
                                  items:
                                    description: HTTPHeader describes a custom header to be used in HTTP probes
                                    properties:
                                      name:
                                        description: >-
                                          The header field name. This will be canonicalized upon output, so case-variant
                                          names will be understood as the same header.
                                        type: string
                                      value:
                                        description: The header field value
                                        type: string
                                    required:
                                    - name
                                    - value
                                    type: object
                                  type: array
                                path:
                                  description: Path to access on the HTTP server.
                                  type: string
                                port:
                                  description: >-
                                    Name or number of the port to access on the container. Number must be in the
                                    range 1 to 65535. Name must be an IANA_SVC_NAME.
                                  x-kubernetes-int-or-string: true
                                scheme:
                                  description: Scheme to use for connecting to the host. Defaults to HTTP.
                                  type: string
                              required:
                              - port
                              type: object
                            sleep:
                              description: Sleep represents a duration that the container should sleep.
                              properties:
                                seconds:
                                  description: Seconds is the number of seconds to sleep.
                                  format: int64
                                  type: integer
                              required:
                              - seconds
                              type: object
                            tcpSocket:
                              description: >-
                                Deprecated. TCPSocket is NOT supported as a LifecycleHandler and kept for
                                backward compatibility. There is no validation of this field and lifecycle hooks will
                                fail at runtime when it is specified.
                              properties:
                                host:
                                  description: "Optional: Host name to connect to, defaults to the pod IP."
                                  type: string
                                port:
                                  description: >-
                                    Number or name of the port to access on the container. Number must be in the
                                    range 1 to 65535. Name must be an IANA_SVC_NAME.
                                  x-kubernetes-int-or-string: true
                              required:
                              - port
                              type: object
                          type: object
                        stopSignal:
                          description: >-
                            StopSignal defines which signal will be sent to a container when it is being
                            stopped. If not specified, the default is defined by the container runtime in use.
                            StopSignal can only be set for Pods with a non-empty .spec.os.name
                          type: string
                      type: object
                    livenessProbe:
                      description: "Periodic probe of container liveness. Container will be restarted if the probe fails. Cannot be updated. More info: https://kubernetes.io/docs/concepts/workloads/pods/pod-lifecycle#container-probes"
                      properties:
                        exec:
                          description: Exec specifies a command to execute in the container.
                          properties:
                            command:
                              description: >-
                                Command is the command line to execute inside the container, the working
                                directory for the command  is root ('/') in the container's filesystem. The command is
                                simply exec'd, it is not run inside a shell, so traditional shell instructions
                                ('|', etc) won't work. To use a shell, you need to explicitly call out to that
                                shell. Exit status of 0 is treated as live/healthy and non-zero is unhealthy.
                              items:
                                type: string
                              type: array
                          type: object
                        failureThreshold:
                          description: >-
                            Minimum consecutive failures for the probe to be considered failed after having
                            succeeded. Defaults to 3. Minimum value is 1.
                          format: int32
                          type: integer
                        grpc:
                          description: GRPC specifies a GRPC HealthCheckRequest.
                          properties:
                            port:
                              description: Port number of the gRPC service. Number must be in the range 1 to 65535.
                              format: int32
                              type: integer
                            service:
                              description: |-
                                Service is the name of the service to place in the gRPC HealthCheckRequest (see https://github.com/grpc/grpc/blob/master/doc/health-checking.md).

                                If this is not specified, the default behavior is defined by gRPC.
                              type: string
                          required:
                          - port
                          type: object
                        httpGet:
                          description: HTTPGet specifies an HTTP GET request to perform.
                          properties:
                            host:
                              description: >-
                                Host name to connect to, defaults to the pod IP. You probably want to set
                                "Host" in httpHeaders instead.
                              type: string
                            httpHeaders:
                              description: Custom headers to set in the request. HTTP allows repeated headers.
                              items:
                                description: HTTPHeader describes a custom header to be used in HTTP probes
                                properties:
                                  name:
                                    description: >-
                                      The header field name. This will be canonicalized upon output, so case-variant
                                      names will be understood as the same header.
                                    type: string
                                  value:
                                    description: The header field value
                                    type: string
                                required:
                                - name
                                - value
                                type: object
                              type: array
                            path:
                              description: Path to access on the HTTP server.
                              type: string
                            port:
                              description: >-
                                Name or number of the port to access on the container. Number must be in the
                                range 1 to 65535. Name must be an IANA_SVC_NAME.
                              x-kubernetes-int-or-string: true
                            scheme:
                              description: Scheme to use for connecting to the host. Defaults to HTTP.
                              type: string
                          required:
                          - port
                          type: object
                        initialDelaySeconds:
                          description: "Number of seconds after the container has started before liveness probes are initiated. More info: https://kubernetes.io/docs/concepts/workloads/pods/pod-lifecycle#container-probes"
                          format: int32
                          type: integer
                        periodSeconds:
                          description: >-
                            How often (in seconds) to perform the probe. Default to 10 seconds. Minimum
                            value is 1.
                          format: int32
                          type: integer
                        successThreshold:
                          description: >-
                            Minimum consecutive successes for the probe to be considered successful after
                            having failed. Defaults to 1. Must be 1 for liveness and startup. Minimum value is
                            1.
                          format: int32
                          type: integer
                        tcpSocket:
                          description: TCPSocket specifies a connection to a TCP port.
                          properties:
                            host:
                              description: "Optional: Host name to connect to, defaults to the pod IP."
                              type: string
                            port:
                              description: >-
                                Number or name of the port to access on the container. Number must be in the
                                range 1 to 65535. Name must be an IANA_SVC_NAME.
                              x-kubernetes-int-or-string: true
                          required:
                          - port
                          type: object
                        terminationGracePeriodSeconds:
                          description: >-
                            Optional duration in seconds the pod needs to terminate gracefully upon probe
                            failure. The grace period is the duration in seconds after the processes running
                            in the pod are sent a termination signal and the time when the processes are
                            forcibly halted with a kill signal. Set this value longer than the expected cleanup
                            time for your process. If this value is nil, the pod's
                            terminationGracePeriodSeconds will be used. Otherwise, this value overrides the value provided by the pod
                            spec. Value must be non-negative integer. The value zero indicates stop immediately
                            via the kill signal (no opportunity to shut down). This is a beta field and
                            requires enabling ProbeTerminationGracePeriod feature gate. Minimum value is 1.
                            spec.terminationGracePeriodSeconds is used if unset.
                          format: int64
                          type: integer
                        timeoutSeconds:
                          description: "Number of seconds after which the probe times out. Defaults to 1 second. Minimum value is 1. More info: https://kubernetes.io/docs/concepts/workloads/pods/pod-lifecycle#container-probes"
                          format: int32
                          type: integer
                      type: object
                    name:
                      description: >-
                        Name of the container specified as a DNS_LABEL. Each container in a pod must
                        have a unique name (DNS_LABEL). Cannot be updated.
                      type: string
                    ports:
                      description: >-
                        List of ports to expose from the container. Not specifying a port here DOES NOT
                        prevent that port from being exposed. Any port which is listening on the default
                        "0.0.0.0" address inside a container will be accessible from the network.
                        Modifying this array with strategic merge patch may corrupt the data. For more
                        information See https://github.com/kubernetes/kubernetes/issues/108255. Cannot be updated.
                      items:
                        description: ContainerPort represents a network port in a single container.
                        properties:
                          containerPort:
                            description: >-
                              Number of port to expose on the pod's IP address. This must be a valid port
                              number, 0 < x < 65536.
                            format: int32
                            type: integer
                          hostIP:
                            description: What host IP to bind the external port to.
                            type: string
                          hostPort:
                            description: >-
                              Number of port to expose on the host. If specified, this must be a valid port
                              number, 0 < x < 65536. If HostNetwork is specified, this must match ContainerPort.
                              Most containers do not need this.
                            format: int32
                            type: integer
                          name:
                            description: >-
                              If specified, this must be an IANA_SVC_NAME and unique within the pod. Each
                              named port in a pod must have a unique name. Name for the port that can be referred
                              to by services.
                            type: string
                          protocol:
                            description: Protocol for port. Must be UDP, TCP, or SCTP. Defaults to "TCP".
                            type: string
                        required:
                        - containerPort
                        type: object
                      type: array
                    readinessProbe:
                      description: "Periodic probe of container service readiness. Container will be removed from service endpoints if the probe fails. Cannot be updated. More info: https://kubernetes.io/docs/concepts/workloads/pods/pod-lifecycle#container-probes"
                      properties:
                        exec:
                          description: Exec specifies a command to execute in the container.
                          properties:
                            command:
                              description: >-
                                Command is the command line to execute inside the container, the working
                                directory for the command  is root ('/') in the container's filesystem. The command is
                                simply exec'd, it is not run inside a shell, so traditional shell instructions
                                ('|', etc) won't work. To use a shell, you need to explicitly call out to that
                                shell. Exit status of 0 is treated as live/healthy and non-zero is unhealthy.
                              items:
                                type: string
                              type: array
                          type: object
                        failureThreshold:
                          description: >-
                            Minimum consecutive failures for the probe to be considered failed after having
                            succeeded. Defaults to 3. Minimum value is 1.
                          format: int32
                          type: integer
                        grpc:
                          description: GRPC specifies a GRPC HealthCheckRequest.
                          properties:
                            port:
                              description: Port number of the gRPC service. Number must be in the range 1 to 65535.
                              format: int32
                              type: integer
                            service:
                              description: |-
                                Service is the name of the service to place in the gRPC HealthCheckRequest (see https://github.com/grpc/grpc/blob/master/doc/health-checking.md).

                                If this is not specified, the default behavior is defined by gRPC.
                              type: string
                          required:
                          - port
                          type: object
                        httpGet:
                          description: HTTPGet specifies an HTTP GET request to perform.
                          properties:
                            host:
                              description: >-
                                Host name to connect to, defaults to the pod IP. You probably want to set
                                "Host" in httpHeaders instead.
                              type: string
                            httpHeaders:
                              description: Custom headers to set in the request. HTTP allows repeated headers.
                              items:
                                description: HTTPHeader describes a custom header to be used in HTTP probes
                                properties:
                                  name:
                                    description: >-
                                      The header field name. This will be canonicalized upon output, so case-variant
                                      names will be understood as the same header.
                                    type: string
                                  value:
                                    description: The header field value
                                    type: string
                                required:
                                - name
                                - value
                                type: object
                              type: array
                            path:
                              description: Path to access on the HTTP server.
                              type: string
                            port:
                              description: >-
                                Name or number of the port to access on the container. Number must be in the
                                range 1 to 65535. Name must be an IANA_SVC_NAME.
                              x-kubernetes-int-or-string: true
                            scheme:
                              description: Scheme to use for connecting to the host. Defaults to HTTP.
                              type: string
                          required:
                          - port
                          type: object
                        initialDelaySeconds:
                          description: "Number of seconds after the container has started before liveness probes are initiated. More info: https://kubernetes.io/docs/concepts/workloads/pods/pod-lifecycle#container-probes"
                          format: int32
                          type: integer
                        periodSeconds:
                          description: >-
                            How often (in seconds) to perform the probe. Default to 10 seconds. Minimum
                            value is 1.
                          format: int32
                          type: integer
                        successThreshold:
                          description: >-
                            Minimum consecutive successes for the probe to be considered successful after
                            having failed. Defaults to 1. Must be 1 for liveness and startup. Minimum value is
                            1.
                          format: int32
                          type: integer
                        tcpSocket:
                          description: TCPSocket specifies a connection to a TCP port.
                          properties:
                            host:
                              description: "Optional: Host name to connect to, defaults to the pod IP."
                              type: string
                            port:
                              description: >-
                                Number or name of the port to access on the container. Number must be in the
                                range 1 to 65535. Name must be an IANA_SVC_NAME.
                              x-kubernetes-int-or-string: true
                          required:
                          - port
                          type: object
                        terminationGracePeriodSeconds:
                          description: >-
                            Optional duration in seconds the pod needs to terminate gracefully upon probe
                            failure. The grace period is the duration in seconds after the processes running
                            in the pod are sent a termination signal and the time when the processes are
                            forcibly halted with a kill signal. Set this value longer than the expected cleanup
                            time for your process. If this value is nil, the pod's
                            terminationGracePeriodSeconds will be used. Otherwise, this value overrides the value provided by the pod
                            spec. Value must be non-negative integer. The value zero indicates stop immediately
                            via the kill signal (no opportunity to shut down). This is a beta field and
                            requires enabling ProbeTerminationGracePeriod feature gate. Minimum value is 1.
                            spec.terminationGracePeriodSeconds is used if unset.
                          format: int64
                          type: integer
                        timeoutSeconds:
                          description: "Number of seconds after which the probe times out. Defaults to 1 second. Minimum value is 1. More info: https://kubernetes.io/docs/concepts/workloads/pods/pod-lifecycle#container-probes"
                          format: int32
                          type: integer
                      type: object
                    resizePolicy:
                      description: Resources resize policy for the container.
                      items:
                        description: ContainerResizePolicy represents resource resize policy for the container.
                        properties:
                          resourceName:
                            description: "Name of the resource to which this resource resize policy applies. Supported values: cpu, memory."
                            type: string
                          restartPolicy:
                            description: >-
                              Restart policy to apply when specified resource is resized. If not specified,
                              it defaults to NotRequired.
                            type: string
                        required:
                        - resourceName
                        - restartPolicy
                        type: object
                      type: array
                    resources:
                      description: "Compute Resources required by this container. Cannot be updated. More info: https://kubernetes.io/docs/concepts/configuration/manage-resources-containers/"
                      properties:
                        claims:
                          description: |-
                            Claims lists the names of resources, defined in spec.resourceClaims, that are used by this container.

                            This field depends on the DynamicResourceAllocation feature gate.

                            This field is immutable. It can only be set for containers.
                          items:
                            description: ResourceClaim references one entry in PodSpec.ResourceClaims.
                            properties:
                              name:
                                description: >-
                                  Name must match the name of one entry in pod.spec.resourceClaims of the Pod
                                  where this field is used. It makes that resource available inside a container.
                                type: string
                              request:
                                description: >-
                                  Request is the name chosen for a request in the referenced claim. If empty,
                                  everything from the claim is made available, otherwise only the result of this
                                  request.
                                type: string
                            required:
                            - name
                            type: object
                          type: array
                        limits:
                          additionalProperties:
                            description: |-
                              Quantity is a fixed-point representation of a number. It provides convenient marshaling/unmarshaling in JSON and YAML, in addition to String() and AsInt64() accessors.

                              The serialization format is:

                              ``` <quantity>        ::= <signedNumber><suffix>

                              	(Note that <suffix> may be empty, from the "" case in <decimalSI>.)

                              <digit>           ::= 0 | 1 | ... | 9 <digits>          ::= <digit> | <digit><digits> <number>          ::= <digits> | <digits>.<digits> | <digits>. | .<digits> <sign>            ::= "+" | "-" <signedNumber>    ::= <number> | <sign><number> <suffix>          ::= <binarySI> | <decimalExponent> | <decimalSI> <binarySI>        ::= Ki | Mi | Gi | Ti | Pi | Ei

                              	(International System of units; See: http://physics.nist.gov/cuu/Units/binary.html)

                              <decimalSI>       ::= m | "" | k | M | G | T | P | E

                              	(Note that 1024 = 1Ki but 1000 = 1k; I didn't choose the capitalization.)

                              <decimalExponent> ::= "e" <signedNumber> | "E" <signedNumber> ```

                              No matter which of the three exponent forms is used, no quantity may represent a number greater than 2^63-1 in magnitude, nor may it have more than 3 decimal places. Numbers larger or more precise will be capped or rounded up. (E.g.: 0.1m will rounded up to 1m.) This may be extended in the future if we require larger or smaller quantities.

                              When a Quantity is parsed from a string, it will remember the type of suffix it had, and will use the same type again when it is serialized.

                              Before serializing, Quantity will be put in "canonical form". This means that Exponent/suffix will be adjusted up or down (with a corresponding increase or decrease in Mantissa) such that:

                              - No precision is lost - No fractional digits will be emitted - The exponent (or suffix) is as large as possible.

                              The sign will be omitted unless the number is negative.

                              Examples:

                              - 1.5 will be serialized as "1500m" - 1.5Gi will be serialized as "1536Mi"

                              Note that the quantity will NEVER be internally represented by a floating point number. That is the whole point of this exercise.

                              Non-canonical values will still parse as long as they are well formed, but will be re-emitted in their canonical form. (So always use canonical form, or don't diff.)

                              This format is intended to make it difficult to use these numbers without writing some sort of special handling code in the hopes that that will cause implementors to also use a fixed point implementation.
                            x-kubernetes-int-or-string: true
                          description: "Limits describes the maximum amount of compute resources allowed. More info: https://kubernetes.io/docs/concepts/configuration/manage-resources-containers/"
                          type: object
                        requests:
                          additionalProperties:
                            description: |-
                              Quantity is a fixed-point representation of a number. It provides convenient marshaling/unmarshaling in JSON and YAML, in addition to String() and AsInt64() accessors.

                              The serialization format is:

                              ``` <quantity>        ::= <signedNumber><suffix>

                              	(Note that <suffix> may be empty, from the "" case in <decimalSI>.)

                              <digit>           ::= 0 | 1 | ... | 9 <digits>          ::= <digit> | <digit><digits> <number>          ::= <digits> | <digits>.<digits> | <digits>. | .<digits> <sign>            ::= "+" | "-" <signedNumber>    ::= <number> | <sign><number> <suffix>          ::= <binarySI> | <decimalExponent> | <decimalSI> <binarySI>        ::= Ki | Mi | Gi | Ti | Pi | Ei

                              	(International System of units; See: http://physics.nist.gov/cuu/Units/binary.html)

                              <decimalSI>       ::= m | "" | k | M | G | T | P | E

                              	(Note that 1024 = 1Ki but 1000 = 1k; I didn't choose the capitalization.)

                              <decimalExponent> ::= "e" <signedNumber> | "E" <signedNumber> ```

                              No matter which of the three exponent forms is used, no quantity may represent a number greater than 2^63-1 in magnitude, nor may it have more than 3 decimal places. Numbers larger or more precise will be capped or rounded up. (E.g.: 0.1m will rounded up to 1m.) This may be extended in the future if we require larger or smaller quantities.

                              When a Quantity is parsed from a string, it will remember the type of suffix it had, and will use the same type again when it is serialized.

                              Before serializing, Quantity will be put in "canonical form". This means that Exponent/suffix will be adjusted up or down (with a corresponding increase or decrease in Mantissa) such that:

                              - No precision is lost - No fractional digits will be emitted - The exponent (or suffix) is as large as possible.

                              The sign will be omitted unless the number is negative.

                              Examples:

                              - 1.5 will be serialized as "1500m" - 1.5Gi will be serialized as "1536Mi"

                              Note that the quantity will NEVER be internally represented by a floating point number. That is the whole point of this exercise.

                              Non-canonical values will still parse as long as they are well formed, but will be re-emitted in their canonical form. (So always use canonical form, or don't diff.)

                              This format is intended to make it difficult to use these numbers without writing some sort of special handling code in the hopes that that will cause implementors to also use a fixed point implementation.
                            x-kubernetes-int-or-string: true
                          description: "Requests describes the minimum amount of compute resources required. If Requests is omitted for a container, it defaults to Limits if that is explicitly specified, otherwise to an implementation-defined value. Requests cannot exceed Limits. More info: https://kubernetes.io/docs/concepts/configuration/manage-resources-containers/"
                          type: object
                      type: object
                    restartPolicy:
                      description: "RestartPolicy defines the restart behavior of individual containers in a pod. This overrides the pod-level restart policy. When this field is not specified, the restart behavior is defined by the Pod's restart policy and the container type. Additionally, setting the RestartPolicy as \"Always\" for the init container will have the following effect: this init container will be continually restarted on exit until all regular containers have terminated. Once all regular containers have completed, all init containers with restartPolicy \"Always\" will be shut down. This lifecycle differs from normal init containers and is often referred to as a \"sidecar\" container. Although this init container still starts in the init container sequence, it does not wait for the container to complete before proceeding to the next init container. Instead, the next init container starts immediately after this init container is started, or after any startupProbe has successfully completed."
                      type: string
                    restartPolicyRules:
                      description: "Represents a list of rules to be checked to determine if the container should be restarted on exit. The rules are evaluated in order. Once a rule matches a container exit condition, the remaining rules are ignored. If no rule matches the container exit condition, the Container-level restart policy determines the whether the container is restarted or not. Constraints on the rules: - At most 20 rules are allowed. - Rules can have the same action. - Identical rules are not forbidden in validations. When rules are specified, container MUST set RestartPolicy explicitly even it if matches the Pod's RestartPolicy."
                      items:
                        description: ContainerRestartRule describes how a container exit is handled.
                        properties:
                          action:
                            description: >-
                              Specifies the action taken on a container exit if the requirements are
                              satisfied. The only possible value is "Restart" to restart the container.
                            type: string
                          exitCodes:
                            description: Represents the exit codes to check on container exits.
                            properties:
                              operator:
                                description: |-
                                  Represents the relationship between the container exit code(s) and the specified values. Possible values are: - In: the requirement is satisfied if the container exit code is in the
                                    set of specified values.
                                  - NotIn: the requirement is satisfied if the container exit code is
                                    not in the set of specified values.
                                type: string
                              values:
                                description: >-
                                  Specifies the set of values to check for container exit codes. At most 255
                                  elements are allowed.
                                items:
                                  format: int32
                                  type: integer
                                type: array
                            required:
                            - operator
                            type: object
                        required:
                        - action
                        type: object
                      type: array
                    securityContext:
                      description: "SecurityContext defines the security options the container should be run with. If set, the fields of SecurityContext override the equivalent fields of PodSecurityContext. More info: https://kubernetes.io/docs/tasks/configure-pod-container/security-context/"
                      properties:
                        allowPrivilegeEscalation:
                          description: "AllowPrivilegeEscalation controls whether a process can gain more privileges than its parent process. This bool directly controls if the no_new_privs flag will be set on the container process. AllowPrivilegeEscalation is true always when the container is: 1) run as Privileged 2) has CAP_SYS_ADMIN Note that this field cannot be set when spec.os.name is windows."
                          type: boolean
                        appArmorProfile:
                          description: >-
                            appArmorProfile is the AppArmor options to use by this container. If set, this
                            profile overrides the pod's appArmorProfile. Note that this field cannot be set
                            when spec.os.name is windows.
                          properties:
                            localhostProfile:
                              description: >-
                                localhostProfile indicates a profile loaded on the node that should be used.
                                The profile must be preconfigured on the node to work. Must match the loaded name
                                of the profile. Must be set if and only if type is "Localhost".
                              type: string
                            type:
                              description: |-
                                type indicates which kind of AppArmor profile will be applied. Valid options are:
                                  Localhost - a profile pre-loaded on the node.
                                  RuntimeDefault - the container runtime's default profile.
                                  Unconfined - no AppArmor enforcement.
                              type: string
                          required:
                          - type
                          type: object
                        capabilities:
                          description: >-
                            The capabilities to add/drop when running containers. Defaults to the default
                            set of capabilities granted by the container runtime. Note that this field cannot
                            be set when spec.os.name is windows.
                          properties:
                            add:
                              description: Added capabilities
                              items:
                                type: string
                              type: array
                            drop:
                              description: Removed capabilities
                              items:
                                type: string
                              type: array
                          type: object
                        privileged:
                          description: >-
                            Run container in privileged mode. Processes in privileged containers are
                            essentially equivalent to root on the host. Defaults to false. Note that this field
                            cannot be set when spec.os.name is windows.
                          type: boolean
                        procMount:
                          description: >-
                            procMount denotes the type of proc mount to use for the containers. The default
                            value is Default which uses the container runtime defaults for readonly paths
                            and masked paths. This requires the ProcMountType feature flag to be enabled. Note
                            that this field cannot be set when spec.os.name is windows.
                          type: string
                        readOnlyRootFilesystem:
                          description: >-
                            Whether this container has a read-only root filesystem. Default is false. Note
                            that this field cannot be set when spec.os.name is windows.
                          type: boolean
                        runAsGroup:
                          description: >-
                            The GID to run the entrypoint of the container process. Uses runtime default if
                            unset. May also be set in PodSecurityContext.  If set in both SecurityContext
                            and PodSecurityContext, the value specified in SecurityContext takes precedence.
                            Note that this field cannot be set when spec.os.name is windows.
                          format: int64
                          type: integer
                        runAsNonRoot:
                          description: >-
                            Indicates that the container must run as a non-root user. If true, the Kubelet
                            will validate the image at runtime to ensure that it does not run as UID 0 (root)
                            and fail to start the container if it does. If unset or false, no such
                            validation will be performed. May also be set in PodSecurityContext.  If set in both
                            SecurityContext and PodSecurityContext, the value specified in SecurityContext takes
                            precedence.
                          type: boolean
                        runAsUser:
                          description: >-
                            The UID to run the entrypoint of the container process. Defaults to user
                            specified in image metadata if unspecified. May also be set in PodSecurityContext.  If
                            set in both SecurityContext and PodSecurityContext, the value specified in
                            SecurityContext takes precedence. Note that this field cannot be set when spec.os.name
                            is windows.
                          format: int64
                          type: integer
                        seLinuxOptions:
                          description: >-
                            The SELinux context to be applied to the container. If unspecified, the
                            container runtime will allocate a random SELinux context for each container.  May also
                            be set in PodSecurityContext.  If set in both SecurityContext and
                            PodSecurityContext, the value specified in SecurityContext takes precedence. Note that this field
                            cannot be set when spec.os.name is windows.
                          properties:
                            level:
                              description: Level is SELinux level label that applies to the container.
                              type: string
                            role:
                              description: Role is a SELinux role label that applies to the container.
                              type: string
                            type:
                              description: Type is a SELinux type label that applies to the container.
                              type: string
                            user:
                              description: User is a SELinux user label that applies to the container.
                              type: string
                          type: object
                        seccompProfile:
                          description: >-
                            The seccomp options to use by this container. If seccomp options are provided
                            at both the pod & container level, the container options override the pod options.
                            Note that this field cannot be set when spec.os.name is windows.
                          properties:
                            localhostProfile:
                              description: >-
                                localhostProfile indicates a profile defined in a file on the node should be
                                used. The profile must be preconfigured on the node to work. Must be a descending
                                path, relative to the kubelet's configured seccomp profile location. Must be set
                                if type is "Localhost". Must NOT be set for any other type.
                              type: string
                            type:
                              description: |-
                                type indicates which kind of seccomp profile will be applied. Valid options are:

                                Localhost - a profile defined in a file on the node should be used. RuntimeDefault - the container runtime default profile should be used. Unconfined - no profile should be applied.
                              type: string
                          required:
                          - type
                          type: object
                        windowsOptions:
                          description: >-
                            The Windows specific settings applied to all containers. If unspecified, the
                            options from the PodSecurityContext will be used. If set in both SecurityContext
                            and PodSecurityContext, the value specified in SecurityContext takes precedence.
                            Note that this field cannot be set when spec.os.name is linux.
                          properties:
                            gmsaCredentialSpec:
                              description: >-
                                GMSACredentialSpec is where the GMSA admission webhook
                                (https://github.com/kubernetes-sigs/windows-gmsa) inlines the contents of the GMSA credential spec named
                                by the GMSACredentialSpecName field.
                              type: string
                            gmsaCredentialSpecName:
                              description: GMSACredentialSpecName is the name of the GMSA credential spec to use.
                              type: string
                            hostProcess:
                              description: >-
                                HostProcess determines if a container should be run as a 'Host Process'
                                container. All of a Pod's containers must have the same effective HostProcess value (it
                                is not allowed to have a mix of HostProcess containers and non-HostProcess
                                containers). In addition, if HostProcess is true then HostNetwork must also be set to
                                true.
                              type: boolean
                            runAsUserName:
                              description: >-
                                The UserName in Windows to run the entrypoint of the container process.
                                Defaults to the user specified in image metadata if unspecified. May also be set in
                                PodSecurityContext. If set in both SecurityContext and PodSecurityContext, the value
                                specified in SecurityContext takes precedence.
                              type: string
                          type: object
                      type: object
                    startupProbe:
                      description: "StartupProbe indicates that the Pod has successfully initialized. If specified, no other probes are executed until this completes successfully. If this probe fails, the Pod will be restarted, just as if the livenessProbe failed. This can be used to provide different probe parameters at the beginning of a Pod's lifecycle, when it might take a long time to load data or warm a cache, than during steady-state operation. This cannot be updated. More info: https://kubernetes.io/docs/concepts/workloads/pods/pod-lifecycle#container-probes"
                      properties:
                        exec:
                          description: Exec specifies a command to execute in the container.
                          properties:
                            command:
                              description: >-
                                Command is the command line to execute inside the container, the working
                                directory for the command  is root ('/') in the container's filesystem. The command is
                                simply exec'd, it is not run inside a shell, so traditional shell instructions
                                ('|', etc) won't work. To use a shell, you need to explicitly call out to that
                                shell. Exit status of 0 is treated as live/healthy and non-zero is unhealthy.
                              items:
                                type: string
                              type: array
                          type: object
                        failureThreshold:
                          description: >-
                            Minimum consecutive failures for the probe to be considered failed after having
                            succeeded. Defaults to 3. Minimum value is 1.
                          format: int32
                          type: integer
                        grpc:
                          description: GRPC specifies a GRPC HealthCheckRequest.
                          properties:
                            port:
                              description: Port number of the gRPC service. Number must be in the range 1 to 65535.
                              format: int32
                              type: integer
                            service:
                              description: |-
                                Service is the name of the service to place in the gRPC HealthCheckRequest (see https://github.com/grpc/grpc/blob/master/doc/health-checking.md).

                                If this is not specified, the default behavior is defined by gRPC.
                              type: string
                          required:
                          - port
                          type: object
                        httpGet:
                          description: HTTPGet specifies an HTTP GET request to perform.
                          properties:
                            host:
                              description: >-
                                Host name to connect to, defaults to the pod IP. You probably want to set
                                "Host" in httpHeaders instead.
                              type: string
                            httpHeaders:
                              description: Custom headers to set in the request. HTTP allows repeated headers.
                              items:
                                description: HTTPHeader describes a custom header to be used in HTTP probes
                                properties:
                                  name:
                                    description: >-
                                      The header field name. This will be canonicalized upon output, so case-variant
                                      names will be understood as the same header.
                                    type: string
                                  value:
                                    description: The header field value
                                    type: string
                                required:
                                - name
                                - value
                                type: object
                              type: array
                            path:
                              description: Path to access on the HTTP server.
                              type: string
                            port:
                              description: >-
                                Name or number of the port to access on the container. Number must be in the
                                range 1 to 65535. Name must be an IANA_SVC_NAME.
                              x-kubernetes-int-or-string: true
                            scheme:
                              description: Scheme to use for connecting to the host. Defaults to HTTP.
                              type: string
                          required:
                          - port
                          type: object
                        initialDelaySeconds:
                          description: "Number of seconds after the container has started before liveness probes are initiated. More info: https://kubernetes.io/docs/concepts/workloads/pods/pod-lifecycle#container-probes"
                          format: int32
                          type: integer
                        periodSeconds:
                          description: >-
                            How often (in seconds) to perform the probe. Default to 10 seconds. Minimum
                            value is 1.
                          format: int32
                          type: integer
                        successThreshold:
                          description: >-
                            Minimum consecutive successes for the probe to be considered successful after
                            having failed. Defaults to 1. Must be 1 for liveness and startup. Minimum value is
                            1.
                          format: int32
                          type: integer
                        tcpSocket:
                          description: TCPSocket specifies a connection to a TCP port.
                          properties:
                            host:
                              description: "Optional: Host name to connect to, defaults to the pod IP."
                              type: string
                            port:
                              description: >-
                                Number or name of the port to access on the container. Number must be in the
                                range 1 to 65535. Name must be an IANA_SVC_NAME.
                              x-kubernetes-int-or-string: true
                          required:
                          - port
                          type: object
                        terminationGracePeriodSeconds:
                          description: >-
                            Optional duration in seconds the pod needs to terminate gracefully upon probe
                            failure. The grace period is the duration in seconds after the processes running
                            in the pod are sent a termination signal and the time when the processes are
                            forcibly halted with a kill signal. Set this value longer than the expected cleanup
                            time for your process. If this value is nil, the pod's
                            terminationGracePeriodSeconds will be used. Otherwise, this value overrides the value provided by the pod
                            spec. Value must be non-negative integer. The value zero indicates stop immediately
                            via the kill signal (no opportunity to shut down). This is a beta field and
                            requires enabling ProbeTerminationGracePeriod feature gate. Minimum value is 1.
                            spec.terminationGracePeriodSeconds is used if unset.
                          format: int64
                          type: integer
                        timeoutSeconds:
                          description: "Number of seconds after which the probe times out. Defaults to 1 second. Minimum value is 1. More info: https://kubernetes.io/docs/concepts/workloads/pods/pod-lifecycle#container-probes"
                          format: int32
                          type: integer
                      type: object
                    stdin:
                      description: >-
                        Whether this container should allocate a buffer for stdin in the container
                        runtime. If this is not set, reads from stdin in the container will always result in
                        EOF. Default is false.
                      type: boolean
                    stdinOnce:
                      description: >-
                        Whether the container runtime should close the stdin channel after it has been
                        opened by a single attach. When stdin is true the stdin stream will remain open
                        across multiple attach sessions. If stdinOnce is set to true, stdin is opened on
                        container start, is empty until the first client attaches to stdin, and then
                        remains open and accepts data until the client disconnects, at which time stdin is
                        closed and remains closed until the container is restarted. If this flag is false, a
                        container processes that reads from stdin will never receive an EOF. Default is
                        false
                      type: boolean
                    terminationMessagePath:
                      description: "Optional: Path at which the file to which the container's termination message will be written is mounted into the container's filesystem. Message written is intended to be brief final status, such as an assertion failure message. Will be truncated by the node if greater than 4096 bytes. The total message length across all containers will be limited to 12kb. Defaults to /dev/termination-log. Cannot be updated."
                      type: string
                    terminationMessagePolicy:
                      description: >-
                        Indicate how the termination message should be populated. File will use the
                        contents of terminationMessagePath to populate the container status message on both
                        success and failure. FallbackToLogsOnError will use the last chunk of container
                        log output if the termination message file is empty and the container exited with
                        an error. The log output is limited to 2048 bytes or 80 lines, whichever is
                        smaller. Defaults to File. Cannot be updated.
                      type: string
                    tty:
                      description: >-
                        Whether this container should allocate a TTY for itself, also requires 'stdin'
                        to be true. Default is false.
                      type: boolean
                    volumeDevices:
                      description: volumeDevices is the list of block devices to be used by the container.
                      items:
                        description: volumeDevice describes a mapping of a raw block device within a container.
                        properties:
                          devicePath:
                            description: >-
                              devicePath is the path inside of the container that the device will be mapped
                              to.
                            type: string
                          name:
                            description: name must match the name of a persistentVolumeClaim in the pod
                            type: string
                        required:
                        - devicePath
                        - name
                        type: object
                      type: array
                    volumeMounts:
                      description: Pod volumes to mount into the container's filesystem. Cannot be updated.
                      items:
                        description: VolumeMount describes a mounting of a Volume within a container.
                        properties:
                          mountPath:
                            description: >-
                              Path within the container at which the volume should be mounted.  Must not
                              contain ':'.
                            type: string
                          mountPropagation:
                            description: >-
                              mountPropagation determines how mounts are propagated from the host to
                              container and the other way around. When not set, MountPropagationNone is used. This
                              field is beta in 1.10. When RecursiveReadOnly is set to IfPossible or to Enabled,
                              MountPropagation must be None or unspecified (which defaults to None).
                            type: string
                          name:
                            description: This must match the Name of a Volume.
                            type: string
                          readOnly:
                            description: >-
                              Mounted read-only if true, read-write otherwise (false or unspecified).
                              Defaults to false.
                            type: boolean
                          recursiveReadOnly:
                            description: |-
                              RecursiveReadOnly specifies whether read-only mounts should be handled recursively.

                              If ReadOnly is false, this field has no meaning and must be unspecified.

                              If ReadOnly is true, and this field is set to Disabled, the mount is not made recursively read-only.  If this field is set to IfPossible, the mount is made recursively read-only, if it is supported by the container runtime.  If this field is set to Enabled, the mount is made recursively read-only if it is supported by the container runtime, otherwise the pod will not be started and an error will be generated to indicate the reason.

                              If this field is set to IfPossible or Enabled, MountPropagation must be set to None (or be unspecified, which defaults to None).

                              If this field is not specified, it is treated as an equivalent of Disabled.
                            type: string
                          subPath:
                            description: >-
                              Path within the volume from which the container's volume should be mounted.
                              Defaults to "" (volume's root).
                            type: string
                          subPathExpr:
                            description: >-
                              Expanded path within the volume from which the container's volume should be
                              mounted. Behaves similarly to SubPath but environment variable references
                              $(VAR_NAME) are expanded using the container's environment. Defaults to "" (volume's root).
                              SubPathExpr and SubPath are mutually exclusive.
                            type: string
                        required:
                        - mountPath
                        - name
                        type: object
                      type: array
                    workingDir:
                      description: >-
                        Container's working directory. If not specified, the container runtime's
                        default will be used, which might be configured in the container image. Cannot be
                        updated.
                      type: string
                  required:
                  - name
                  type: object
                type: array
              extraNetwork:
                description: A second interface on an overlay network.
                nullable: true
                properties:
                  enable:
                    default: false
                    description: Whether the guest gets the interface.
                    type: boolean
                  interface:
                    default: net1
                    description: The interface's name in the pod.
                    type: string
                  multusNetwork:
                    description: >-
                      The NetworkAttachmentDefinition, as `namespace/name`. The cluster's
                      configuration has the default.
                    nullable: true
                    type: string
                type: object
              guest:
                description: The guest's virtual hardware and workload.
                properties:
                  appendKernelCmdline:
                    description: Parameters appended to the kernel's command line.
                    nullable: true
                    type: string
                  args:
                    description: Arguments to the entrypoint.
                    items:
                      type: string
                    type: array
                  autoattachInputDevice:
                    description: >-
                      Whether a guest that boots through firmware gets a tablet as its pointing
                      device.
                    nullable: true
                    type: boolean
                  command:
                    description: Replaces the image's entrypoint.
                    items:
                      type: string
                    type: array
                  cpuModel:
                    description: |-
                      `host-model`, `host-passthrough`, or one of QEMU's models such as `Skylake-Server`. The cluster's configuration
                      has the default.
                    nullable: true
                    type: string
                  cpuTopology:
                    description: >-
                      The topology of the `cpus.max` vCPUs. By default they are the cores of one
                      socket.
                    nullable: true
                    properties:
                      cores:
                        description: The number of cores per socket. Defaults to `cpus.max / (sockets * threads)`.
                        format: int32
                        nullable: true
                        type: integer
                      sockets:
                        description: >-
                          The number of sockets. Defaults to 1 or, if `cores` is set, to `cpus.max /
                          (cores * threads)`.
                        format: int32
                        nullable: true
                        type: integer
                      threads:
                        description: The number of threads per core. Defaults to 1.
                        format: int32
                        nullable: true
                        type: integer
                    type: object
                  cpus:
                    description: |-
                      The guest's CPUs, such as `2`, `0.25` or `250m`. The number of vCPUs is `use` rounded up; a CPU limit enforces
                      the fraction.
                    nullable: true
                    properties:
                      max:
                        description: >-
                          The maximum that the guest can be scaled to without a restart. Defaults to
                          `min`.
                        nullable: true
                        pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                        x-kubernetes-int-or-string: true
                      min:
                        description: The minimum that the guest can be scaled to. Defaults to 1.
                        nullable: true
                        pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                        x-kubernetes-int-or-string: true
                      use:
                        description: The desired amount. Defaults to `min`.
                        nullable: true
                        pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                        x-kubernetes-int-or-string: true
                    type: object
                  dedicatedCpuPlacement:
                    description: Pins each vCPU to an exclusive host CPU. The number of CPUs is then fixed.
                    nullable: true
                    type: boolean
                  env:
                    description: Environment variables of the entrypoint.
                    items:
                      properties:
                        name:
                          description: The variable's name.
                          type: string
                        value:
                          default: ""
                          description: The variable's value. `$(NAME)` references are not expanded.
                          type: string
                      required:
                      - name
                      type: object
                    type: array
                  firmware:
                    description: The firmware, and the UUID and serial number that it reports to the guest.
                    nullable: true
                    properties:
                      bootloader:
                        description: The firmware for a root disk that has its own kernel. Defaults to BIOS.
                        nullable: true
                        properties:
                          bios:
                            description: Boots through BIOS.
                            nullable: true
                            type: object
                          efi:
                            description: Boots through UEFI.
                            nullable: true
                            properties:
                              secureBoot:
                                description: >-
                                  Enables Secure Boot with Microsoft's keys, which sign distributions' shims. Off
                                  by default.
                                nullable: true
                                type: boolean
                            type: object
                        type: object
                      serial:
                        description: The machine's serial number.
                        nullable: true
                        type: string
                      uuid:
                        description: The machine's UUID. By default it is derived from the VM's namespace and name.
                        nullable: true
                        type: string
                    type: object
                  hostDevices:
                    description: Host devices that are passed through to the guest.
                    items:
                      properties:
                        deviceName:
                          description: |-
                            The extended resource that nodes advertise, such as `nvidia.com/TU104GL`. It must be in the cluster's
                            `permittedHostDevices`.
                          type: string
                        name:
                          description: The device's name, unique in the VM.
                          type: string
                      required:
                      - deviceName
                      - name
                      type: object
                    type: array
                  interfaceMacAddress:
                    description: That interface's MAC address. By default it is derived from the machine's UUID.
                    nullable: true
                    type: string
                  interfaceModel:
                    description: |-
                      The NIC model of the guest's interface on the pod network. Any model except `virtio`, the default, requires
                      firmware boot.
                    enum:
                    - virtio
                    - e1000
                    - e1000e
                    - rtl8139
                    - null
                    nullable: true
                    type: string
                  kernelImage:
                    description: An image whose `/vmlinuz` replaces the guest's kernel.
                    nullable: true
                    type: string
                  memhpAutoMovableRatio:
                    description: "The kernel's `memory_hotplug.auto_movable_ratio`: the maximum movable memory, as a percentage of kernel memory."
                    nullable: true
                    type: string
                  memorySlotSize:
                    description: The size of one memory slot, a multiple of 8Mi. Defaults to 1Gi.
                    nullable: true
                    pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                    x-kubernetes-int-or-string: true
                  memorySlots:
                    description: The guest's memory, in slots of `memorySlotSize`, from 1 to 512.
                    nullable: true
                    properties:
                      max:
                        description: >-
                          The maximum that the guest can be scaled to without a restart. Defaults to
                          `min`.
                        format: int32
                        nullable: true
                        type: integer
                      min:
                        description: The minimum that the guest can be scaled to. Defaults to 1.
                        format: int32
                        nullable: true
                        type: integer
                      use:
                        description: The desired amount. Defaults to `min`.
                        format: int32
                        nullable: true
                        type: integer
                    type: object
                  ports:
                    description: Ports of the guest that are reachable at the pod's IP address.
                    items:
                      properties:
                        endPort:
                          description: >-
                            If set, every port from `port` to this one is forwarded, except the ports that
                            Bellows itself uses.
                          format: int32
                          nullable: true
                          type: integer
                        name:
                          description: A name by which Services can refer to the port.
                          nullable: true
                          type: string
                        port:
                          description: The port's number, the same on the pod and in the guest.
                          format: int32
                          type: integer
                        protocol:
                          default: TCP
                          description: "`TCP` or `UDP`."
                          enum:
                          - TCP
                          - UDP
                          type: string
                      required:
                      - port
                      type: object
                    type: array
                  rootDisk:
                    description: The disk that the guest boots from.
                    nullable: true
                    properties:
                      bus:
                        description: The disk's bus. Any bus except `virtio`, the default, requires firmware boot.
                        enum:
                        - virtio
                        - scsi
                        - sata
                        - null
                        nullable: true
                        type: string
                      dataVolume:
                        description: A DataVolume to boot from, instead of an image.
                        nullable: true
                        properties:
                          name:
                            description: A DataVolume in the VM's namespace, or one of its `dataVolumeTemplates`.
                            type: string
                        required:
                        - name
                        type: object
                      execute:
                        description: Not supported.
                        items:
                          type: string
                        type: array
                      image:
                        description: >-
                          A container image that contains `/disk.qcow2`, or one disk in `/disk/`, or else
                          a root file system.
                        nullable: true
                        type: string
                      imagePullPolicy:
                        default: IfNotPresent
                        description: The image pull policy.
                        enum:
                        - Always
                        - IfNotPresent
                        - Never
                        type: string
                      persistentVolumeClaim:
                        description: A PVC to boot from, instead of an image.
                        nullable: true
                        properties:
                          claimName:
                            description: A PersistentVolumeClaim in the VM's namespace.
                            type: string
                        required:
                        - claimName
                        type: object
                      size:
                        description: >-
                          Grows an image's disk, and its file system, to this size. A PVC's disk has the
                          PVC's size.
                        nullable: true
                        pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                        x-kubernetes-int-or-string: true
                    type: object
                  settings:
                    description: Kernel parameters and swap.
                    nullable: true
                    properties:
                      swap:
                        description: The size of the guest's swap disk.
                        nullable: true
                        pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                        x-kubernetes-int-or-string: true
                      swapInfo:
                        description: An alternative to `swap`. Set only one of them.
                        nullable: true
                        properties:
                          size:
                            description: The size of the guest's swap disk.
                            pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                            x-kubernetes-int-or-string: true
                          skipSwapon:
                            description: >-
                              Does not run `swapon` at boot, so that the guest can resize and enable swap
                              itself.
                            nullable: true
                            type: boolean
                        required:
                        - size
                        type: object
                      sysctl:
                        description: Kernel parameters, each as `name=value`.
                        items:
                          type: string
                        type: array
                    type: object
                type: object
              hibernation:
                description: |-
                  Allows the guest to be saved to its pod's storage, and restored on demand. `{}` enables it, from the next start.
                  Its fields can change while the guest runs.
                nullable: true
                properties:
                  idleTimeoutSeconds:
                    description: |-
                      How long the guest must have no traffic, no session and no busy CPU before it hibernates, from 10 to 2592000.
                      If absent, only an operation hibernates it.
                    format: int32
                    nullable: true
                    type: integer
                  wakeOnConnection:
                    default: true
                    description: Whether TCP or UDP traffic to a port in `guest.ports` wakes the guest.
                    type: boolean
                type: object
              imagePullSecrets:
                description: Secrets for pulling the VM's images.
                items:
                  description: >-
                    LocalObjectReference contains enough information to let you locate the
                    referenced object inside the same namespace.
                  properties:
                    name:
                      description: "Name of the referent. This field is effectively required, but due to backwards compatibility is allowed to be empty. Instances of this type with an empty value here are almost certainly wrong. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names"
                      type: string
                  required:
                  - name
                  type: object
                type: array
              initScript:
                description: >-
                  A shell script that the runner runs before it starts QEMU. Requires permission
                  to create pods.
                nullable: true
                type: string
              instancetype:
                description: |-
                  The instance type that sets the guest's size. Its `kind` is `VirtualMachineClusterInstancetype`, the default, or
                  `VirtualMachineInstancetype`.
                nullable: true
                properties:
                  kind:
                    description: The object's kind.
                    nullable: true
                    type: string
                  name:
                    description: The object's name. Its spec is pinned when the VM first resolves it.
                    type: string
                required:
                - name
                type: object
              networks:
                description: Additional interfaces on Multus networks.
                items:
                  properties:
                    macAddress:
                      description: >-
                        The interface's MAC address. By default it is derived from the VM's and the
                        interface's names.
                      nullable: true
                      type: string
                    model:
                      description: The NIC model. Any model except `virtio`, the default, requires firmware boot.
                      enum:
                      - virtio
                      - e1000
                      - e1000e
                      - rtl8139
                      - null
                      nullable: true
                      type: string
                    multus:
                      description: The network that the interface is on.
                      properties:
                        networkName:
                          description: A NetworkAttachmentDefinition, as `name` or `namespace/name`.
                          type: string
                      required:
                      - networkName
                      type: object
                    name:
                      description: The interface's name, unique in the VM.
                      type: string
                    state:
                      description: "`absent` removes the interface from the guest."
                      enum:
                      - up
                      - absent
                      - null
                      nullable: true
                      type: string
                  required:
                  - multus
                  - name
                  type: object
                type: array
              nodeSelector:
                additionalProperties:
                  type: string
                description: Labels that the VM's node must have.
                type: object
              overcommit:
                description: >-
                  Divides the pod's requests, so that more VMs fit on a node. Limits are not
                  affected.
                nullable: true
                properties:
                  cpu:
                    description: The CPU request is divided by this factor.
                    nullable: true
                    pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                    x-kubernetes-int-or-string: true
                  memory:
                    description: The memory request is divided by this factor.
                    nullable: true
                    pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                    x-kubernetes-int-or-string: true
                type: object
              paused:
                description: Pauses the vCPUs. If set before a start, the VM starts paused.
                nullable: true
                type: boolean
              podResources:
                description: >-
                  Requests and limits of the runner container. An entry set here is fixed and is
                  not resized with the guest.
                nullable: true
                properties:
                  claims:
                    description: >-
                      Dynamically allocated resources. Not supported, since a VM has no way to
                      declare them.
                    items:
                      description: ResourceClaim references one entry in PodSpec.ResourceClaims.
                      properties:
                        name:
                          description: >-
                            Name must match the name of one entry in pod.spec.resourceClaims of the Pod
                            where this field is used. It makes that resource available inside a container.
                          type: string
                        request:
                          description: >-
                            Request is the name chosen for a request in the referenced claim. If empty,
                            everything from the claim is made available, otherwise only the result of this
                            request.
                          type: string
                      required:
                      - name
                      type: object
                    type: array
                  limits:
                    additionalProperties:
                      pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                      x-kubernetes-int-or-string: true
                    description: The resource limits, by resource name.
                    type: object
                  requests:
                    additionalProperties:
                      pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                      x-kubernetes-int-or-string: true
                    description: The resource requests, by resource name.
                    type: object
                type: object
              preference:
                description: |-
                  The preference that sets defaults for devices. Its `kind` is `VirtualMachineClusterPreference`, the default, or
                  `VirtualMachinePreference`.
                nullable: true
                properties:
                  kind:
                    description: The object's kind.
                    nullable: true
                    type: string
                  name:
                    description: The object's name. Its spec is pinned when the VM first resolves it.
                    type: string
                required:
                - name
                type: object
              priorityClassName:
                description: The priority class of the VM's pod.
                nullable: true
                type: string
              qmp:
                default: 20183
                description: >-
                  The pod's port for the controller's connection, which requires the controller's
                  certificate.
                format: int32
                type: integer
              qmpManual:
                default: 20184
                description: >-
                  The port of `enableQmpManual`, on the pod's loopback only. Connect with
                  `kubectl port-forward`.
                format: int32
                type: integer
              readinessProbe:
                description: >-
                  Determines, as on a pod, when the VM is ready and receives traffic from
                  Services. The probe targets the guest.
                nullable: true
                properties:
                  exec:
                    description: Exec specifies a command to execute in the container.
                    properties:
                      command:
                        description: >-
                          Command is the command line to execute inside the container, the working
                          directory for the command  is root ('/') in the container's filesystem. The command is
                          simply exec'd, it is not run inside a shell, so traditional shell instructions
                          ('|', etc) won't work. To use a shell, you need to explicitly call out to that
                          shell. Exit status of 0 is treated as live/healthy and non-zero is unhealthy.
                        items:
                          type: string
                        type: array
                    type: object
                  failureThreshold:
                    description: >-
                      Minimum consecutive failures for the probe to be considered failed after having
                      succeeded. Defaults to 3. Minimum value is 1.
                    format: int32
                    type: integer
                  grpc:
                    description: GRPC specifies a GRPC HealthCheckRequest.
                    properties:
                      port:
                        description: Port number of the gRPC service. Number must be in the range 1 to 65535.
                        format: int32
                        type: integer
                      service:
                        description: |-
                          Service is the name of the service to place in the gRPC HealthCheckRequest (see https://github.com/grpc/grpc/blob/master/doc/health-checking.md).

                          If this is not specified, the default behavior is defined by gRPC.
                        type: string
                    required:
                    - port
                    type: object
                  httpGet:
                    description: HTTPGet specifies an HTTP GET request to perform.
                    properties:
                      host:
                        description: >-
                          Host name to connect to, defaults to the pod IP. You probably want to set
                          "Host" in httpHeaders instead.
                        type: string
                      httpHeaders:
                        description: Custom headers to set in the request. HTTP allows repeated headers.
                        items:
                          description: HTTPHeader describes a custom header to be used in HTTP probes
                          properties:
                            name:
                              description: >-
                                The header field name. This will be canonicalized upon output, so case-variant
                                names will be understood as the same header.
                              type: string
                            value:
                              description: The header field value
                              type: string
                          required:
                          - name
                          - value
                          type: object
                        type: array
                      path:
                        description: Path to access on the HTTP server.
                        type: string
                      port:
                        description: >-
                          Name or number of the port to access on the container. Number must be in the
                          range 1 to 65535. Name must be an IANA_SVC_NAME.
                        x-kubernetes-int-or-string: true
                      scheme:
                        description: Scheme to use for connecting to the host. Defaults to HTTP.
                        type: string
                    required:
                    - port
                    type: object
                  initialDelaySeconds:
                    description: "Number of seconds after the container has started before liveness probes are initiated. More info: https://kubernetes.io/docs/concepts/workloads/pods/pod-lifecycle#container-probes"
                    format: int32
                    type: integer
                  periodSeconds:
                    description: >-
                      How often (in seconds) to perform the probe. Default to 10 seconds. Minimum
                      value is 1.
                    format: int32
                    type: integer
                  successThreshold:
                    description: >-
                      Minimum consecutive successes for the probe to be considered successful after
                      having failed. Defaults to 1. Must be 1 for liveness and startup. Minimum value is
                      1.
                    format: int32
                    type: integer
                  tcpSocket:
                    description: TCPSocket specifies a connection to a TCP port.
                    properties:
                      host:
                        description: "Optional: Host name to connect to, defaults to the pod IP."
                        type: string
                      port:
                        description: >-
                          Number or name of the port to access on the container. Number must be in the
                          range 1 to 65535. Name must be an IANA_SVC_NAME.
                        x-kubernetes-int-or-string: true
                    required:
                    - port
                    type: object
                  terminationGracePeriodSeconds:
                    description: >-
                      Optional duration in seconds the pod needs to terminate gracefully upon probe
                      failure. The grace period is the duration in seconds after the processes running
                      in the pod are sent a termination signal and the time when the processes are
                      forcibly halted with a kill signal. Set this value longer than the expected cleanup
                      time for your process. If this value is nil, the pod's
                      terminationGracePeriodSeconds will be used. Otherwise, this value overrides the value provided by the pod
                      spec. Value must be non-negative integer. The value zero indicates stop immediately
                      via the kill signal (no opportunity to shut down). This is a beta field and
                      requires enabling ProbeTerminationGracePeriod feature gate. Minimum value is 1.
                      spec.terminationGracePeriodSeconds is used if unset.
                    format: int64
                    type: integer
                  timeoutSeconds:
                    description: "Number of seconds after which the probe times out. Defaults to 1 second. Minimum value is 1. More info: https://kubernetes.io/docs/concepts/workloads/pods/pod-lifecycle#container-probes"
                    format: int32
                    type: integer
                type: object
              restartPolicy:
                default: Always
                description: "Whether a VM with no `runStrategy` is restarted when it exits: `Always`, `OnFailure` or `Never`."
                enum:
                - Always
                - OnFailure
                - Never
                type: string
              runStrategy:
                description: |-
                  When the VM runs. `Always`: it is restarted whenever it exits. `RerunOnFailure`: unless it exited cleanly or was
                  stopped. `Once`: it is never restarted. `Manual`: only operations start it. `Halted`: it does not run.
                  When absent, `restartPolicy` applies.
                enum:
                - Always
                - RerunOnFailure
                - Once
                - Manual
                - Halted
                - null
                nullable: true
                type: string
              runnerImage:
                description: Replaces the runner's image. Requires permission to create pods.
                nullable: true
                type: string
              runnerPort:
                default: 25183
                description: The pod's port for the runner's metrics.
                format: int32
                type: integer
              schedulerName:
                description: The scheduler for the VM's pod.
                nullable: true
                type: string
              serviceAccountName:
                description: >-
                  The pod's service account. Its token is not mounted. Requires permission to
                  create pods.
                nullable: true
                type: string
              service_links:
                description: Whether the namespace's Services appear in the runner's environment.
                nullable: true
                type: boolean
              targetArchitecture:
                description: >-
                  The guest's processor architecture. Only `amd64`, the default, is supported.
                  Cannot change once set.
                enum:
                - amd64
                - arm64
                - null
                nullable: true
                type: string
              targetRevision:
                description: >-
                  A revision of this spec. It becomes `status.currentRevision` once the spec is
                  applied to the guest.
                nullable: true
                properties:
                  revision:
                    description: The revision.
                    properties:
                      flags:
                        description: Flags for the client's own use.
                        format: int64
                        type: integer
                      value:
                        description: The revision's number. It need not increase monotonically.
                        format: int64
                        type: integer
                    required:
                    - flags
                    - value
                    type: object
                  updatedAt:
                    description: When the revision was set, or reached.
                    format: date-time
                    type: string
                required:
                - revision
                - updatedAt
                type: object
              terminationGracePeriodSeconds:
                default: 60
                description: |-
                  The guest's shutdown timeout, in seconds. After that it is killed, and `status.lastExit.reason` is
                  `ShutdownTimedOut`.
                format: int64
                type: integer
              tls:
                description: A certificate for the guest. Not supported.
                nullable: true
                properties:
                  certificateIssuer:
                    description: The issuer that signs the certificate.
                    nullable: true
                    type: string
                  expireAfter:
                    description: How long the certificate is valid.
                    nullable: true
                    type: string
                  mountPath:
                    default: /var/tls
                    description: The certificate's directory in the guest.
                    type: string
                  renewBefore:
                    description: How long before its expiry the certificate is renewed.
                    nullable: true
                    type: string
                  serverName:
                    description: The name in the certificate.
                    nullable: true
                    type: string
                type: object
              tolerations:
                description: Node taints that the VM tolerates.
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
            required:
            - guest
            type: object
          status:
            description: The observed state of the VM.
            nullable: true
            properties:
              autoscaling:
                description: The size that autoscaling has chosen for the running guest.
                nullable: true
                properties:
                  cpus:
                    description: The desired CPUs.
                    pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                    x-kubernetes-int-or-string: true
                  memory:
                    description: The desired memory.
                    pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                    x-kubernetes-int-or-string: true
                  message:
                    description: A human-readable description of `reason`.
                    type: string
                  reason:
                    description: |-
                      Why this size was chosen: `InitialSize`, `HighDemand` or `LowDemand`. Any other reason is why autoscaling is
                      limited or inactive.
                    type: string
                required:
                - cpus
                - memory
                - message
                - reason
                type: object
              conditions:
                description: |-
                  `Ready`, `Available`, `Degraded`, `PodScheduled`, `Resized` and `LiveMigratable`; `Paused`, `RestartRequired`,
                  `FreezeExpired` and `Failure` while they are true; `Hibernated` if the guest can hibernate.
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
                x-kubernetes-list-type: atomic
              cpus:
                description: "The CPUs that the guest can use: those online in it, within its quota."
                nullable: true
                pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                x-kubernetes-int-or-string: true
              currentRevision:
                description: The last `targetRevision` that was applied to the guest.
                nullable: true
                properties:
                  revision:
                    description: The revision.
                    properties:
                      flags:
                        description: Flags for the client's own use.
                        format: int64
                        type: integer
                      value:
                        description: The revision's number. It need not increase monotonically.
                        format: int64
                        type: integer
                    required:
                    - flags
                    - value
                    type: object
                  updatedAt:
                    description: When the revision was set, or reached.
                    format: date-time
                    type: string
                required:
                - revision
                - updatedAt
                type: object
              desiredGeneration:
                description: The newest generation of the spec that the controller has acted on.
                format: int64
                nullable: true
                type: integer
              extraNetIP:
                description: The guest's address on the overlay network.
                nullable: true
                type: string
              extraNetMask:
                description: The mask of the overlay network.
                nullable: true
                type: string
              instancetypeRef:
                description: The pinned revision of the VM's instance type.
                nullable: true
                properties:
                  controllerRevisionRef:
                    description: >-
                      The ControllerRevision with the object's spec at the time that the VM first
                      resolved it.
                    properties:
                      name:
                        description: The revision's name.
                        type: string
                    required:
                    - name
                    type: object
                  kind:
                    description: Its kind.
                    type: string
                  name:
                    description: The name of the referenced object.
                    type: string
                required:
                - controllerRevisionRef
                - kind
                - name
                type: object
              interfaces:
                description: >-
                  The guest's interfaces on additional networks, and all interfaces that
                  qemu-guest-agent reports.
                items:
                  properties:
                    interfaceName:
                      description: The interface's name in the guest.
                      nullable: true
                      type: string
                    ipAddress:
                      description: Its first address.
                      nullable: true
                      type: string
                    ipAddresses:
                      description: All its addresses.
                      items:
                        type: string
                      type: array
                    mac:
                      description: Its MAC address.
                      nullable: true
                      type: string
                    message:
                      description: Why the phase is not `Ready` yet.
                      nullable: true
                      type: string
                    name:
                      description: Its entry in `networks`, or `extraNetwork`.
                      nullable: true
                      type: string
                    phase:
                      description: "The hotplug phase: `Pending`, `Attaching`, `Ready` or `Detaching`."
                      enum:
                      - Pending
                      - Attaching
                      - Ready
                      - Detaching
                      - null
                      nullable: true
                      type: string
                    podInterfaceName:
                      description: The interface's name in the pod.
                      nullable: true
                      type: string
                  type: object
                type: array
              lastExit:
                description: How the last run terminated.
                nullable: true
                properties:
                  exitCode:
                    description: >-
                      The exit code of the guest's command, or 128 plus the number of the signal that
                      killed it.
                    format: int32
                    nullable: true
                    type: integer
                  failed:
                    description: Whether the run failed.
                    type: boolean
                  logTail:
                    description: The end of the pod's log, at most 4096 bytes. Absent after a clean stop.
                    nullable: true
                    type: string
                  message:
                    description: A human-readable description of the exit.
                    type: string
                  podName:
                    description: The pod of that run.
                    type: string
                  reason:
                    description: A machine-readable reason for the exit.
                    type: string
                  rootDiskDiscarded:
                    description: >-
                      Whether the guest ran from an image, so that its writes to the root disk were
                      discarded.
                    type: boolean
                required:
                - failed
                - message
                - podName
                - reason
                type: object
              lastOperationUID:
                description: The UID of the last operation that took effect.
                nullable: true
                type: string
              memorySize:
                description: The memory that the guest has.
                nullable: true
                pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                x-kubernetes-int-or-string: true
              migration:
                description: The VM's current or last migration.
                nullable: true
                properties:
                  message:
                    description: A human-readable description of `reason`.
                    nullable: true
                    type: string
                  name:
                    description: The VirtualMachineMigration.
                    type: string
                  postCopy:
                    description: Whether post-copy is allowed.
                    type: boolean
                  reason:
                    description: A machine-readable reason for the failure or cancellation.
                    nullable: true
                    type: string
                  sourcePodName:
                    description: The source pod.
                    type: string
                  stage:
                    description: |-
                      `Scheduling` while the target pod starts; `Ordered` once the transfer may have begun; then `Succeeded` or
                      `Failed`.
                    enum:
                    - Scheduling
                    - Ordered
                    - Succeeded
                    - Failed
                    type: string
                  startedAt:
                    description: When the migration left the queue.
                    format: date-time
                    type: string
                  targetPodName:
                    description: The target pod.
                    type: string
                  uid:
                    description: Its UID.
                    type: string
                required:
                - name
                - postCopy
                - sourcePodName
                - stage
                - startedAt
                - targetPodName
                - uid
                type: object
              node:
                description: The pod's node.
                nullable: true
                type: string
              observedGeneration:
                description: The newest generation of the spec that is fully applied to the guest.
                format: int64
                nullable: true
                type: integer
              phase:
                description: The stage of the VM's current run, or how its last one terminated.
                enum:
                - Pending
                - Running
                - Scaling
                - PreMigrating
                - Migrating
                - Succeeded
                - Failed
                - Stopped
                - null
                nullable: true
                type: string
              phaseTransitionTimestamps:
                description: When the current or last run first entered each phase.
                items:
                  properties:
                    phase:
                      description: The phase that was entered.
                      enum:
                      - Pending
                      - Running
                      - Scaling
                      - PreMigrating
                      - Migrating
                      - Succeeded
                      - Failed
                      - Stopped
                      type: string
                    phaseTransitionTimestamp:
                      description: When it was entered.
                      format: date-time
                      type: string
                  required:
                  - phase
                  - phaseTransitionTimestamp
                  type: object
                type: array
              podIP:
                description: The pod's IP address, at which the guest's ports are reachable.
                nullable: true
                type: string
              podName:
                description: The pod of the current run.
                nullable: true
                type: string
              preferenceRef:
                description: The pinned revision of the VM's preference.
                nullable: true
                properties:
                  controllerRevisionRef:
                    description: >-
                      The ControllerRevision with the object's spec at the time that the VM first
                      resolved it.
                    properties:
                      name:
                        description: The revision's name.
                        type: string
                    required:
                    - name
                    type: object
                  kind:
                    description: Its kind.
                    type: string
                  name:
                    description: The name of the referenced object.
                    type: string
                required:
                - controllerRevisionRef
                - kind
                - name
                type: object
              printableStatus:
                description: A summary of the VM's state, as `kubectl get` shows it.
                enum:
                - Terminating
                - Stopping
                - Migrating
                - Paused
                - Hibernated
                - Running
                - ErrorPvcNotFound
                - DataVolumeError
                - ErrorUnschedulable
                - Provisioning
                - WaitingForVolumeBinding
                - ErrImagePull
                - ImagePullBackOff
                - Starting
                - CrashLoopBackOff
                - Stopped
                - Unknown
                - null
                nullable: true
                type: string
              qosClass:
                description: The pod's quality-of-service class.
                nullable: true
                type: string
              readOnlyClaims:
                description: >-
                  The PVCs that the VM may have open for reading only. No writer can use them
                  while they are listed.
                items:
                  type: string
                type: array
              ready:
                description: >-
                  Whether the guest runs, is not paused, and passes its readiness probe. A
                  hibernated guest is ready.
                nullable: true
                type: boolean
              restartCount:
                default: 0
                description: The number of times that the VM has been restarted.
                format: int32
                type: integer
              rootImage:
                description: >-
                  The entrypoint of the plain root image that last ran. A start with the same
                  image needs no registry.
                nullable: true
                properties:
                  cmd:
                    description: Its `Cmd`.
                    items:
                      type: string
                    type: array
                  entrypoint:
                    description: Its `Entrypoint`.
                    items:
                      type: string
                    type: array
                  id:
                    description: The image's ID, as kubelet reports it.
                    type: string
                required:
                - id
                type: object
              run:
                description: The controller's record of the current run.
                nullable: true
                properties:
                  creation:
                    description: The latest request to create the pod. Cleared once the pod is observed.
                    nullable: true
                    properties:
                      attempt:
                        description: The attempt number, starting at 1.
                        format: int32
                        type: integer
                      error:
                        description: The error of the last failed request.
                        nullable: true
                        type: string
                      generation:
                        description: The generation of the spec that the pod was built from.
                        format: int64
                        type: integer
                      refused:
                        description: Whether the request was rejected, and so created no pod.
                        type: boolean
                      sentAt:
                        description: When the request was sent.
                        format: date-time
                        type: string
                    required:
                    - attempt
                    - generation
                    - sentAt
                    type: object
                  inDoubtUntil:
                    description: >-
                      Until this time a create request that timed out may still create the pod, so
                      the pod's name stays reserved.
                    format: date-time
                    nullable: true
                    type: string
                  longestGraceSeconds:
                    description: >-
                      The maximum time, in seconds, that kubelet may keep the guest running after the
                      pod is deleted.
                    format: int64
                    nullable: true
                    type: integer
                  missingSince:
                    description: When the pod was first found missing, with no evidence that its guest stopped.
                    format: date-time
                    nullable: true
                    type: string
                  staged:
                    description: The size that the guest keeps while the cluster's `rolloutStrategy` is `Stage`.
                    nullable: true
                    properties:
                      cpus:
                        description: The guest's CPUs.
                        pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                        x-kubernetes-int-or-string: true
                      memory:
                        description: The guest's memory.
                        pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                        x-kubernetes-int-or-string: true
                    required:
                    - cpus
                    - memory
                    type: object
                  stop:
                    description: Why the run is being stopped.
                    nullable: true
                    properties:
                      cause:
                        description: The cause of the stop.
                        enum:
                        - Halted
                        - StopOperation
                        - RestartOperation
                        - SpecChanged
                        - BootTimeout
                        - GuestNotReceived
                        - Deleted
                        type: string
                      gracePeriodSeconds:
                        description: Replaces the VM's grace period.
                        format: int64
                        nullable: true
                        type: integer
                    required:
                    - cause
                    type: object
                type: object
              runStrategy:
                description: The strategy that the controller last acted on.
                enum:
                - Always
                - RerunOnFailure
                - Once
                - Manual
                - Halted
                - null
                nullable: true
                type: string
              sshSecretName:
                description: The Secret with the guest's SSH key.
                nullable: true
                type: string
              startFailure:
                description: Set while consecutive runs terminate shortly after their start.
                nullable: true
                properties:
                  consecutiveFailCount:
                    description: The number of consecutive runs that terminated shortly after their start.
                    format: int32
                    type: integer
                  generation:
                    description: The generation of the spec that failed. A newer generation is tried immediately.
                    format: int64
                    type: integer
                  retryAfterTimestamp:
                    description: When the next start is tried.
                    format: date-time
                    type: string
                required:
                - consecutiveFailCount
                - generation
                - retryAfterTimestamp
                type: object
              startRequested:
                description: Whether a start has been requested and has not begun yet.
                type: boolean
              tlsSecretName:
                description: Never set, since `tls` is not supported.
                nullable: true
                type: string
              volumeStatus:
                description: The guest's PVC-backed disks.
                items:
                  properties:
                    attachPodName:
                      description: The attachment pod that exports the PVC, if the disk was hotplugged.
                      nullable: true
                      type: string
                    claimName:
                      description: Its PVC.
                      type: string
                    message:
                      description: Why the phase is not `Ready` yet.
                      nullable: true
                      type: string
                    name:
                      description: The disk's name.
                      type: string
                    phase:
                      description: "The hotplug phase: `Pending`, `Attaching`, `Ready` or `Detaching`."
                      enum:
                      - Pending
                      - Attaching
                      - Ready
                      - Detaching
                      type: string
                    readOnly:
                      description: Whether the guest may only read it.
                      type: boolean
                  required:
                  - claimName
                  - name
                  - phase
                  type: object
                type: array
            type: object
        required:
        - spec
        title: VirtualMachine
        type: object
    selectableFields:
    - jsonPath: .status.node
    - jsonPath: .status.phase
    served: true
    storage: true
    subresources:
      status: {}
