# Written by `cargo xtask generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: virtualmachineoperations.vm.neon.tech
spec:
  group: vm.neon.tech
  names:
    kind: VirtualMachineOperation
    plural: virtualmachineoperations
    shortNames:
    - vmop
    singular: virtualmachineoperation
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.vmName
      name: VM
      type: string
    - jsonPath: .spec.action
      name: Action
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.message
      name: Message
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: >-
          A request to start, stop, restart, hibernate or wake a virtual machine, or to
          dump its memory. A VM's operations are executed once each, in order.
        properties:
          spec:
            description: The action and its VM. Immutable.
            properties:
              action:
                description: "`Start`, `Stop`, `Restart`, `Hibernate`, `Wake` or `MemoryDump`."
                enum:
                - Start
                - Stop
                - Restart
                - Hibernate
                - Wake
                - MemoryDump
                type: string
              claimName:
                description: The Filesystem PVC that a `MemoryDump` is written to.
                maxLength: 253
                minLength: 1
                nullable: true
                type: string
              force:
                description: Stops the guest without waiting for it to shut down.
                nullable: true
                type: boolean
              gracePeriodSeconds:
                description: >-
                  The guest's shutdown timeout, in seconds. Overrides the VM's
                  `terminationGracePeriodSeconds`.
                format: int64
                maximum: 86400.0
                minimum: 0.0
                nullable: true
                type: integer
              ttlSecondsAfterFinished:
                default: 3600
                description: The time to live, in seconds, after which a finished operation is deleted.
                format: int32
                maximum: 31536000.0
                minimum: 0.0
                type: integer
              vmName:
                description: The VM, in the operation's namespace.
                maxLength: 253
                minLength: 1
                type: string
            required:
            - action
            - vmName
            type: object
            x-kubernetes-validations:
            - message: an operation cannot be changed; create another
              rule: self == oldSelf
            - message: gracePeriodSeconds and force apply only to Stop and Restart
              rule: >-
                self.action in ['Stop', 'Restart'] || !(has(self.gracePeriodSeconds) ||
                has(self.force))
            - message: claimName must be set if and only if action is MemoryDump
              rule: has(self.claimName) == (self.action == 'MemoryDump')
            - message: gracePeriodSeconds and force are mutually exclusive
              rule: "!(has(self.gracePeriodSeconds) && has(self.force) && self.force)"
          status:
            default:
              phase: Pending
            description: The operation's progress.
            nullable: true
            properties:
              fileName:
                description: A memory dump's file, in its PVC.
                nullable: true
                type: string
              finishedAt:
                description: When the operation finished.
                format: date-time
                nullable: true
                type: string
              message:
                description: A human-readable description of the outcome.
                nullable: true
                type: string
              phase:
                description: "`Pending` until the VM's earlier operations are done, then `Running`, then `Succeeded` or `Failed`."
                enum:
                - Pending
                - Running
                - Succeeded
                - Failed
                type: string
              podName:
                description: The pod of the run that the operation applies to.
                nullable: true
                type: string
              reason:
                description: A machine-readable reason for the outcome.
                nullable: true
                type: string
              startedAt:
                description: When the operation began.
                format: date-time
                nullable: true
                type: string
              vmUID:
                description: >-
                  The UID of the VM that the operation applies to. A later VM with the same name
                  is not affected.
                nullable: true
                type: string
            required:
            - phase
            type: object
        required:
        - spec
        title: VirtualMachineOperation
        type: object
    selectableFields:
    - jsonPath: .spec.vmName
    served: true
    storage: true
    subresources:
      status: {}
