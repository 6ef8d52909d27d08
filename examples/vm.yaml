# A guest that can be resized while it runs, by changing `cpus.use` or `memorySlots.use`, and can hibernate.
apiVersion: vm.neon.tech/v1
kind: VirtualMachine
metadata:
  name: example
spec:
  hibernation: {}
  guest:
    cpus: {min: 1, use: 1, max: 3}
    memorySlotSize: 512Mi
    memorySlots: {min: 1, use: 1, max: 3}
    rootDisk:
      image: localhost/bellows/demo-disk:dev
