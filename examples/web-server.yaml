# A plain container image as a guest, with files from a ConfigMap, behind a Service.
apiVersion: v1
kind: ConfigMap
metadata:
  name: web-pages
data:
  index.html: Hello from a VM
---
apiVersion: vm.neon.tech/v1
kind: VirtualMachine
metadata:
  name: web
  labels: {app: web}
spec:
  evictionStrategy: LiveMigrateIfPossible
  # Without a probe, the Service would send traffic before the guest has booted.
  readinessProbe:
    httpGet: {path: /, port: 8080}
    periodSeconds: 2
  guest:
    cpus: {min: 0.5, use: 1, max: 2}
    memorySlotSize: 128Mi
    memorySlots: {min: 2, max: 8}
    rootDisk:
      image: localhost/bellows/busybox:dev
    command: [httpd, -f, -p, "8080", -h, /srv/www]
    ports:
      - {name: http, port: 8080}
  disks:
    - name: pages
      mountPath: /srv/www
      watch: true
      configMap: {name: web-pages}
---
apiVersion: v1
kind: Service
metadata:
  name: web
spec:
  selector: {app: web}
  ports:
    - {port: 80, targetPort: http}
