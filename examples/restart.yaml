# Restarts the VM of vm.yaml once, as `kubectl vm restart example` does.
apiVersion: vm.neon.tech/v1
kind: VirtualMachineOperation
metadata:
  name: restart-example
spec:
  vmName: example
  action: Restart
  gracePeriodSeconds: 30
