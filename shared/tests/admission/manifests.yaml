# Each spec is merged into {guest: {rootDisk: {image: disk}}}. Each entry of `errors` is the expected prefix of one cause, in order.
# A case with no errors is valid. The end-to-end tests send the same table through a real API server.

minimal: {spec: {}}
float-cpus:
  spec: {guest: {cpus: {min: 0.25, use: 1.5, max: 2}}, overcommit: {cpu: 1.5}, podResources: {requests: {cpu: 0.1}}}
equivalent-quantities:
  spec: {guest: {cpus: {min: 1000m, use: "1", max: 1}, memorySlotSize: 1073741824, memorySlots: {max: 4}}}
largest-machine:
  spec: {guest: {cpus: {max: 255}, memorySlotSize: 1024Mi, memorySlots: {max: 512}}}
go-client-zero-values:
  spec: {guest: {rootDisk: {size: "0"}}, podResources: {}, extraNetwork: {enable: false}, targetArchitecture: amd64}
neonvm-example:
  spec:
    cpuScalingMode: SysfsScaling
    guest:
      cpus: {min: 1, max: 4, use: 2}
      memorySlotSize: 1Gi
      memorySlots: {min: 1, max: 2, use: 2}
      rootDisk: {image: "vm-postgres:15-bullseye", size: 8Gi}
      args: [-c, config_file=/etc/postgresql/postgresql.conf]
      env: [{name: POSTGRES_HOST_AUTH_METHOD, value: trust}]
      ports: [{name: postgres, port: 5432}, {name: pooler, port: 5432}, {port: 20183, protocol: UDP}]
      settings: {sysctl: [kernel.core_pattern = core, net/ipv4/ip_forward=1], swapInfo: {size: 1Gi, skipSwapon: true}}
    disks:
      - {name: pgdata, mountPath: /var/lib/postgresql, emptyDisk: {size: 16Gi}}
      - {name: config, mountPath: /etc/postgresql, watch: true, configMap: {name: config, items: [{key: a.conf, path: d/a.conf}]}}
      - {name: keys, mountPath: /etc/keys, secret: {secretName: keys, defaultMode: 256}}
      - {name: cache, mountPath: /neonvm/cache, tmpfs: {size: 1Gi}}
    readinessProbe: {tcpSocket: {port: postgres}, periodSeconds: 2}
cloud-image:
  spec:
    guest: {firmware: {bootloader: {efi: {secureBoot: true}}, uuid: 5d307ca9-b3ef-428c-8861-06e72d69f223, serial: "a,b"}}
    disks:
      - {name: tools, bus: sata, readOnly: true, containerDisk: {image: "example.com:5000/tools:1"}}
      - {name: seed, cloudInitNoCloud: {userDataBase64: I2Nsb3VkLWNvbmZpZw==, networkDataSecretRef: {name: network}}}
special-characters:
  spec:
    guest: {command: ["a,b", "$(HOME)\n'é\""], env: [{name: "ü x", value: "$$"}], appendKernelCmdline: 'a="b c",d'}
    disks: [{name: special, mountPath: "/mnt/a b,é..", emptyDisk: {size: 1Mi}}]
placement-constraints:
  spec:
    nodeSelector: {example.com/pool: vms}
    tolerations: [{operator: Exists}, {key: a, value: b, effect: NoExecute, tolerationSeconds: 5}]
    affinity:
      nodeAffinity:
        requiredDuringSchedulingIgnoredDuringExecution:
          nodeSelectorTerms:
            - matchExpressions: [{key: cores, operator: Gt, values: ["8"]}]
            - matchFields: [{key: metadata.name, operator: In, values: [node-1]}]
        preferredDuringSchedulingIgnoredDuringExecution:
          - {weight: 1, preference: {matchExpressions: [{key: fast, operator: Exists}]}}
      podAntiAffinity:
        preferredDuringSchedulingIgnoredDuringExecution:
          - weight: 100
            podAffinityTerm:
              topologyKey: zone
              namespaces: [other]
              labelSelector: {matchLabels: {app: db}, matchExpressions: [{key: tier, operator: NotIn, values: [test]}]}
with-init-container:
  spec:
    initScript: echo hello
    imagePullSecrets: [{name: registry}]
    podResources: {requests: {memory: 1Gi, example.com/gpu: 1}, limits: {memory: 2Gi, example.com/gpu: 1}}
    extraInitContainers:
      - name: prepare
        image: busybox
        env: [{name: A, value: b}, {name: C, valueFrom: {secretKeyRef: {name: keys, key: c}}}]
        ports: [{name: web, containerPort: 80}]
        resources: {limits: {cpu: 0.5}}
        volumeMounts: [{name: virtualmachineimages, mountPath: /images}]
dedicated:
  spec:
    guest: {cpus: {min: 4}, dedicatedCpuPlacement: true, cpuTopology: {sockets: 2, threads: 2}, cpuModel: Nehalem}
    extraInitContainers: [{name: a, image: a, resources: {requests: {cpu: 1000m}, limits: {cpu: 1, memory: 64Mi}}}]
additional-networks:
  spec:
    evictionStrategy: LiveMigrate
    networks:
      - {name: a, multus: {networkName: storage}, macAddress: "02:AB:00:00:00:01"}
      - {name: b, multus: {networkName: other/storage}, macAddress: "02:ab:00:00:00:01", state: absent}

use-above-max:
  spec: {guest: {cpus: {use: 6, max: 4}}}
  errors: ["spec.guest.cpus.use: Invalid value: 6: must be at most cpus.max (4)"]
use-below-min:
  spec: {guest: {cpus: {min: 0.5, use: 0.25, max: 1}, memorySlots: {min: 2, use: 1}}}
  errors:
    - "spec.guest.cpus.use: Invalid value: 250m: must be at least cpus.min (500m)"
    - "spec.guest.memorySlots.use: Invalid value: 1: must be at least memorySlots.min (2)"
max-below-min:
  spec: {guest: {memorySlots: {min: 4, max: 2}}}
  errors: ["spec.guest.memorySlots.max: Invalid value: 2: must be at least memorySlots.min (4)"]
zero-sizes:
  spec:
    guest: {cpus: {min: 0}, memorySlots: {min: 0}, memorySlotSize: 0, settings: {swap: 0}}
    disks: [{name: a, emptyDisk: {size: 0}}]
  errors: [spec.guest.cpus.min, spec.guest.memorySlots.min, spec.guest.memorySlotSize, spec.guest.settings.swap, "spec.disks[0].emptyDisk.size"]
negative-sizes:
  spec: {guest: {cpus: {use: -1}, rootDisk: {size: -1Gi}}, overcommit: {memory: -2}, terminationGracePeriodSeconds: -1}
  errors: [spec.guest.cpus.use, spec.guest.rootDisk.size, spec.overcommit.memory, spec.terminationGracePeriodSeconds]
autoscaling:
  spec: {autoscaling: {}, guest: {cpus: {max: 2}}}
autoscaling-out-of-range:
  spec: {autoscaling: {cpuTargetPercent: 101, memoryTargetPercent: 0, scaleDownDelaySeconds: 4}, guest: {cpus: {max: 2}}}
  errors: [spec.autoscaling.cpuTargetPercent, spec.autoscaling.memoryTargetPercent, spec.autoscaling.scaleDownDelaySeconds]
autoscaling-with-a-fixed-size:
  spec: {autoscaling: {}}
  errors: ["spec.autoscaling: Forbidden: requires guest.cpus.max"]
hibernation:
  spec: {hibernation: {idleTimeoutSeconds: 10}, readinessProbe: {httpGet: {port: 80}}}
hibernation-with-a-short-timeout-and-a-grpc-probe:
  spec: {hibernation: {idleTimeoutSeconds: 9}, readinessProbe: {grpc: {port: 80}}}
  errors: [spec.hibernation.idleTimeoutSeconds, "spec.hibernation: Forbidden: requires readinessProbe"]
hibernation-with-a-host-device:
  spec: {hibernation: {}, guest: {hostDevices: [{name: a, deviceName: example.com/none}]}}
  errors: ["spec.hibernation: Forbidden: cannot be used with guest.hostDevices", "spec.guest.hostDevices[0].deviceName"]
overflowing-sizes:
  spec: {guest: {memorySlotSize: 8Ei}, disks: [{name: a, mountPath: /a, tmpfs: {size: "1e40"}}]}
  errors: ["spec.disks[0].tmpfs.size: Invalid value: 1e40 is too large", spec.guest.memorySlotSize]
above-qemu-limits:
  spec: {guest: {cpus: {max: 256}, memorySlotSize: 64Gi, memorySlots: {max: 65}}}
  errors:
    - "spec.guest.cpus.max: Invalid value: 256: must be between 1m and 255"
    - "spec.guest.memorySlots.max: Invalid value: 65: slots of 64Gi must total at most"
unaligned-slots:
  spec: {guest: {memorySlotSize: 300Mi, memorySlots: {max: 513}}}
  errors: [spec.guest.memorySlots.max, "spec.guest.memorySlotSize: Invalid value: 300Mi: must be a multiple of 8Mi"]
schema-errors-with-other-errors:
  spec: {restartPolicy: Invalid, guest: {cpus: {max: invalid, use: 2}, memorySlotSize: 1Mi, ports: [{port: 1.5}]}}
  errors: [spec.guest.cpus.max, "spec.guest.ports[0].port", spec.restartPolicy, spec.guest.memorySlotSize]
no-root-disk:
  spec: {guest: {rootDisk: null}}
  errors: ["spec.guest.rootDisk: Required value"]
invalid-images:
  spec: {guest: {rootDisk: {image: ""}, kernelImage: "a b"}, runnerImage: " x"}
  errors: ["spec.guest.rootDisk.image: Required value", spec.guest.kernelImage, spec.runnerImage]
unsupported:
  spec:
    tls: {serverName: a}
    targetArchitecture: arm64
    guest: {rootDisk: {execute: [a]}}
    podResources: {claims: [{name: a}]}
  errors:
    - "spec.tls: Forbidden"
    - "spec.targetArchitecture: Forbidden: arm64 is not supported"
    - "spec.guest.rootDisk.execute: Forbidden"
    - "spec.podResources.claims: Forbidden"
invalid-text:
  spec:
    guest:
      args: ["a\0"]
      env: [{name: a=b}]
      settings: {sysctl: [no-value, "../a=1", "a=1\nb=2"]}
      appendKernelCmdline: "a\nb"
      memhpAutoMovableRatio: "1 init=/bin/sh"
  errors:
    - spec.guest.args[0]
    - spec.guest.env[0].name
    - spec.guest.settings.sysctl[0]
    - spec.guest.settings.sysctl[1]
    - spec.guest.settings.sysctl[2]
    - spec.guest.appendKernelCmdline
    - spec.guest.memhpAutoMovableRatio
mutually-exclusive-fields:
  spec:
    guest:
      settings: {swap: 1Gi, swapInfo: {size: 1Gi}}
      kernelImage: kernel
      firmware: {bootloader: {bios: {}, efi: {}}, uuid: none}
  errors: [spec.guest.settings.swapInfo, spec.guest.firmware.bootloader.efi, spec.guest.firmware.uuid, spec.guest.firmware.bootloader]
conflicting-boot-modes:
  spec: {guest: {command: [a], interfaceModel: e1000}}
  errors: ["spec.guest.interfaceModel: Forbidden: requires firmware boot, but spec.guest.command requires"]
below-minimum-boot-memory:
  spec: {guest: {memorySlotSize: 8Mi, memorySlots: {use: 128, max: 128}}}
  errors: ["spec.guest.memorySlots.min: Invalid value: 1: slots of 8Mi must total at least"]
guest-uses-the-disabled-manual-qmp-port:
  spec: {guest: {ports: [{port: 20184}]}, readinessProbe: {tcpSocket: {port: 20184}}}
conflicting-ports:
  spec:
    enableQmpManual: true
    qmpManual: 20183
    guest: {ports: [{port: 25183}, {port: 0}, {name: qmp, port: 1}, {name: a, port: 2}, {name: a, port: 3}, {name: Web, port: 4}]}
  errors:
    - "spec.qmpManual: Invalid value: 20183: conflicts with spec.qmp"
    - "spec.guest.ports[0].port: Invalid value: 25183: conflicts with spec.runnerPort"
    - spec.guest.ports[1].port
    - spec.guest.ports[2].name
    - "spec.guest.ports[4].name: Duplicate value"
    - spec.guest.ports[5].name
duplicate-disks:
  spec: {disks: [{name: a, mountPath: /a/b, tmpfs: {size: 1Mi}}, {name: a, mountPath: /a//b/, tmpfs: {size: 1Mi}}]}
  errors: ["spec.disks[1].name: Duplicate value", "spec.disks[1].mountPath: Duplicate value"]
disk-names:
  spec:
    disks:
      - {name: rootdisk, emptyDisk: {size: 1Gi}}
      - {name: "a,b", emptyDisk: {size: 1Gi}}
      - {name: abcdefghijklmnopqrstuvwxyz0123456, emptyDisk: {size: 1Gi}}
  errors: ["spec.disks[0].name", "spec.disks[1].name", "spec.disks[2].name: Too long: 33 bytes: may not be more than 32"]
disk-sources:
  spec: {disks: [{name: none}, {name: two, emptyDisk: {size: 1Gi}, containerDisk: {image: a}}]}
  errors: ["spec.disks[0]: Required value", "spec.disks[1].containerDisk: Forbidden"]
disk-paths:
  spec:
    disks:
      - {name: a, mountPath: /a/../etc, tmpfs: {size: 1Mi}}
      - {name: b, mountPath: relative, tmpfs: {size: 1Mi}}
      - {name: c, mountPath: /, tmpfs: {size: 1Mi}}
      - {name: d, mountPath: /.bellows/bin, tmpfs: {size: 1Mi}}
      - {name: e, mountPath: /e, configMap: {name: e, items: [{key: k, path: a/../../b}, {key: k, path: c, mode: 512}]}}
  errors:
    - spec.disks[0].mountPath
    - spec.disks[1].mountPath
    - spec.disks[2].mountPath
    - spec.disks[3].mountPath
    - spec.disks[4].configMap.items[0].path
    - spec.disks[4].configMap.items[1].mode
ineffective-disk-options:
  spec: {disks: [{name: a, tmpfs: {size: 1Mi}, watch: true, bus: scsi}]}
  errors: ["spec.disks[0].mountPath: Required value", "spec.disks[0].watch", "spec.disks[0].bus"]
invalid-cloud-init:
  spec: {disks: [{name: a, cloudInitNoCloud: {userData: a, userDataBase64: "!"}}, {name: b, cloudInitNoCloud: {}}]}
  errors:
    - "spec.disks[0].cloudInitNoCloud.userDataBase64: Forbidden"
    - "spec.disks[0].cloudInitNoCloud.userDataBase64: Invalid value"
    - spec.disks[1].cloudInitNoCloud
reserved-secrets:
  spec:
    disks:
      - {name: a, mountPath: /a, secret: {secretName: ssh-neonvm-other}}
      - {name: b, cloudInitNoCloud: {secretRef: {name: bellows-runner-other}}}
    extraInitContainers:
      - {name: a, image: a, envFrom: [{secretRef: {name: bellows-runner-other}}], volumeMounts: [{name: tls, mountPath: /a}]}
  errors:
    - spec.extraInitContainers[0].volumeMounts[0].name
    - "spec.disks[0].secret.secretName: Forbidden"
    - "spec.disks[1].cloudInitNoCloud.secretRef.name: Forbidden"
    - "spec.extraInitContainers[0].envFrom[0].secretRef.name: Forbidden"
insufficient-resources:
  spec: {guest: {memorySlots: {max: 2}}, podResources: {limits: {memory: 2Gi}}}
  errors: ["spec.podResources.limits[memory]: Invalid value: 2Gi: must be at least"]
invalid-resources:
  spec: {podResources: {requests: {cpu: 2, example.com/gpu: 1, gpu: 1}, limits: {cpu: 1, gpu: 1}}}
  errors:
    - "spec.podResources.requests[gpu]: Forbidden"
    - "spec.podResources.limits[gpu]: Forbidden"
    - "spec.podResources.requests[cpu]: Invalid value: 2: must be at most its limit (1)"
    - "spec.podResources.requests[example.com/gpu]: Invalid value: 1: must equal its limit"
invalid-placement:
  spec:
    nodeSelector: {zone: "a b"}
    tolerations: [{key: a, operator: Exists, value: b}]
    affinity:
      nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: a, operator: In}]}]}}
      podAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{weight: 0, podAffinityTerm: {topologyKey: zone}}]}
    priorityClassName: High
  errors:
    - spec.nodeSelector[zone]
    - spec.tolerations[0].value
    - spec.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms[0].matchExpressions[0].values
    - spec.affinity.podAffinity.preferredDuringSchedulingIgnoredDuringExecution[0].weight
    - spec.priorityClassName
invalid-init-containers:
  spec:
    extraInitContainers:
      - {name: neonvm-runner, image: a}
      - {name: a, securityContext: {privileged: true, capabilities: {add: [CAP_SYS_ADMIN]}}}
  errors:
    - spec.extraInitContainers[0].name
    - "spec.extraInitContainers[1].image: Required value"
    - spec.extraInitContainers[1].securityContext.privileged
    - spec.extraInitContainers[1].securityContext.capabilities.add[0]
init-container-violates-baseline:
  spec:
    extraInitContainers:
      - name: a
        image: a
        securityContext:
          capabilities: {add: [NET_ADMIN, NET_RAW, SYS_MODULE]}
          seccompProfile: {type: Unconfined}
          appArmorProfile: {type: Unconfined}
          seLinuxOptions: {type: spc_t, user: root}
          procMount: Unmasked
  errors:
    - spec.extraInitContainers[0].securityContext.capabilities.add[2]
    - spec.extraInitContainers[0].securityContext.seccompProfile.type
    - spec.extraInitContainers[0].securityContext.appArmorProfile.type
    - spec.extraInitContainers[0].securityContext.seLinuxOptions.type
    - spec.extraInitContainers[0].securityContext.seLinuxOptions.user
    - spec.extraInitContainers[0].securityContext.procMount
init-container-host-access:
  spec:
    extraInitContainers:
      - name: a
        image: a
        restartPolicy: Always
        ports: [{containerPort: 80, hostPort: 80}]
        startupProbe: {tcpSocket: {host: other-host.example, port: 80}}
        lifecycle: {preStop: {httpGet: {host: other-host.example, port: 80}}}
  errors:
    - spec.extraInitContainers[0].ports[0].hostPort
    - spec.extraInitContainers[0].startupProbe.tcpSocket.host
    - spec.extraInitContainers[0].lifecycle.preStop.httpGet.host
init-container-details:
  spec:
    extraInitContainers:
      - name: a
        image: a
        env: [{name: A, valueFrom: {}}]
        ports: [{containerPort: 80, protocol: FOO}]
        volumeMounts: [{name: virtualmachineimages, mountPath: /a, subPath: a/../../x}]
  errors:
    - spec.extraInitContainers[0].env[0].valueFrom
    - spec.extraInitContainers[0].ports[0].protocol
    - spec.extraInitContainers[0].volumeMounts[0].subPath
probe-with-host:
  spec: {readinessProbe: {httpGet: {host: other-host.example, port: 20183}}}
  errors: ["spec.readinessProbe.httpGet.host: Forbidden", spec.readinessProbe.httpGet.port]
two-root-disk-sources:
  spec: {guest: {rootDisk: {dataVolume: {name: a}}}}
  errors: ["spec.guest.rootDisk.dataVolume: Forbidden: may not be set together with image"]
duplicate-pvc:
  spec:
    guest: {rootDisk: {image: null, persistentVolumeClaim: {claimName: a}, size: 1Gi}}
    disks:
      - {name: a, dataVolume: {name: a}}
      - {name: b, persistentVolumeClaim: {claimName: B}}
  errors:
    - "spec.guest.rootDisk.size: Forbidden"
    - "spec.disks[0].dataVolume.name: Duplicate value"
    - spec.disks[1].persistentVolumeClaim.claimName
invalid-templates:
  spec:
    dataVolumeTemplates:
      - metadata: {name: a, annotations: {vm.neon.tech/holders: "[]", vm.neon.tech/bind-at-once: "true"}}
        spec: {source: {blank: {}}, storage: {resources: {requests: {storage: 10}}}}
      - metadata: {name: a, labels: {team: "a b"}}
        spec:
          source: {http: {url: "https://images.example/a", secretRef: bellows-runner-other}}
          pvc: {resources: {requests: {storage: 1Gi}}}
  errors:
    - "spec.dataVolumeTemplates[0].spec.storage.resources.requests.storage: Invalid value: 10"
    - "spec.dataVolumeTemplates[0].metadata.annotations[vm.neon.tech/holders]: Forbidden"
    - "spec.dataVolumeTemplates[1].metadata.name: Duplicate value"
    - spec.dataVolumeTemplates[1].metadata.labels[team]
    - "spec.dataVolumeTemplates[1].spec.source.http.secretRef: Forbidden"
invalid-networks:
  spec:
    guest: {interfaceMacAddress: "02:00"}
    extraNetwork: {enable: true, interface: eth0, multusNetwork: "a/b,c/d"}
    networks:
      - {name: a, multus: {networkName: a@eth0}, macAddress: "01:00:5e:00:00:01"}
      - {name: a, multus: {networkName: a}, macAddress: "02:ab:00:00:00:01"}
      - {name: b, multus: {networkName: a}, macAddress: "02:AB:00:00:00:01"}
  errors:
    - spec.extraNetwork.interface
    - spec.extraNetwork.multusNetwork
    - spec.guest.interfaceMacAddress
    - spec.networks[0].multus.networkName
    - spec.networks[0].macAddress
    - "spec.networks[1].name: Duplicate value"
    - "spec.networks[2].macAddress: Duplicate value"
invalid-processor:
  spec: {guest: {cpus: {max: 6}, cpuTopology: {sockets: 2, cores: 2}, cpuModel: "max,+vmx"}}
  errors: [spec.guest.cpuModel, spec.guest.cpuTopology]
dedicated-and-scalable:
  spec:
    guest: {dedicatedCpuPlacement: true, cpus: {max: 2}, memorySlots: {max: 2}}
    overcommit: {cpu: 2}
    podResources: {requests: {cpu: 1}}
    extraInitContainers: [{name: a, image: a}]
  errors:
    - "spec.overcommit.cpu: Forbidden: may not be set together with guest.dedicatedCpuPlacement"
    - "spec.podResources.requests[cpu]: Forbidden"
    - "spec.extraInitContainers[0].resources: Required value"
    - "spec.guest.cpus.max: Invalid value: 2: must equal cpus.min (1)"
    - "spec.guest.memorySlots.max: Forbidden"
dedicated-fraction:
  spec: {guest: {dedicatedCpuPlacement: true, cpus: {min: 0.5}}}
  errors: ["spec.guest.cpus.min: Invalid value: 500m: must be whole CPUs"]
not-permitted:
  spec: {guest: {cpuModel: host-passthrough, hostDevices: [{name: a, deviceName: example.com/none}], memorySlots: {max: 2}}}
  errors:
    - "spec.guest.memorySlots.max: Forbidden: must equal memorySlots.min with guest.hostDevices"
    - "spec.guest.cpuModel: Forbidden: the feature gate hostPassthroughCpu is off"
    - spec.guest.hostDevices[0].deviceName
size-and-instancetype:
  spec:
    instancetype: {name: none}
    preference: {name: none, kind: VirtualMachineInstancetype}
    guest: {cpus: {use: 1}, memorySlotSize: 1Gi}
  errors:
    - spec.preference.kind
    - "spec.guest.cpus: Forbidden: is set by the instance type"
    - "spec.guest.memorySlotSize: Forbidden"
