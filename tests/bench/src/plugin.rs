//! `kubectl vm` on many manifests and many VMs, compared with plain kubectl.

use std::time::{Duration, Instant};

use bellows_tests::cluster::run_kubectl;
use bellows_tests::{Sandbox, build_vm_manifest, wait_for_deletion};
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Namespace;
use kube::Api;
use serde_json::json;

use crate::report::{Row, compute_percentile_ms};

const MANIFEST_COUNT: usize = 10_000;
const VM_COUNT: usize = 5000;
const ROUND_COUNT: usize = 5;
const MANIFEST_TEMPLATE: &str = "---
apiVersion: vm.neon.tech/v1
kind: VirtualMachine
metadata:
  name: NAME
  labels: {app: database, tier: production}
spec:
  nodeSelector: {example.com/pool: databases}
  guest:
    cpus: {min: 0.25, use: 1, max: 4}
    memorySlotSize: 1Gi
    memorySlots: {min: 1, use: 2, max: 8}
    rootDisk:
      image: registry.example.com/postgres:17
    args: [-c, config_file=/etc/postgresql/postgresql.conf]
    env:
      - {name: PGDATA, value: /var/lib/data/pg}
    ports:
      - {name: sql, port: 5432}
  disks:
    - name: data
      mountPath: /var/lib/data
      emptyDisk: {size: 16Gi}
    - name: settings
      mountPath: /etc/postgresql
      configMap: {name: NAME}
";

/// Runs kubectl, and returns its duration and stdout.
async fn measure_kubectl(arguments: &[&str]) -> (Duration, String) {
    let start_time = Instant::now();
    let stdout = run_kubectl(arguments).await.unwrap_stdout();
    (start_time.elapsed(), stdout)
}

pub async fn measure_validation() -> Vec<Row> {
    let directory = tempfile::tempdir().unwrap();
    let (combined_manifest_path, manifest_directory) =
        (directory.path().join("all.yaml"), directory.path().join("manifests"));
    let manifests: Vec<_> =
        (0..MANIFEST_COUNT).map(|index| MANIFEST_TEMPLATE.replace("NAME", &format!("vm-{index}"))).collect();
    std::fs::write(&combined_manifest_path, manifests.concat()).unwrap();
    std::fs::create_dir(&manifest_directory).unwrap();
    for (index, manifest) in manifests.iter().enumerate() {
        std::fs::write(manifest_directory.join(format!("{index}.yaml")), manifest).unwrap();
    }

    let mut rows = Vec::new();
    for (path, layout) in [
        (combined_manifest_path.to_str().unwrap(), "one file"),
        (manifest_directory.to_str().unwrap(), "one file per manifest"),
    ] {
        let mut samples = Vec::new();
        for _ in 0..ROUND_COUNT {
            let (duration, summary) = measure_kubectl(&["vm", "validate", "-f", path]).await;
            assert_eq!(summary, format!("{MANIFEST_COUNT} valid"));
            samples.push(duration);
        }
        // The baseline makes kubectl parse the manifests without validating them.
        let (baseline_time, _) = measure_kubectl(&["label", "--local", "-f", path, "read=yes", "-o", "name"]).await;
        let row = Row::new(
            format!("Validate {MANIFEST_COUNT} manifests, {layout}"),
            compute_percentile_ms(&samples, 50),
            "ms",
        );
        rows.push(row.with_baseline(compute_percentile_ms(&[baseline_time], 50)).with_target("under 2 s"));
    }
    rows
}

/// Lists halted VMs. Creating and deleting them takes far longer than the measurement.
pub async fn measure_vm_listing() -> Vec<Row> {
    let sandbox = Sandbox::new("list").await;
    let create_vm = async |index| {
        let vm =
            sandbox.create_object(build_vm_manifest(&format!("vm-{index}"), json!({ "runStrategy": "Halted" }))).await;
        bellows_tests::Vm::from_object(&sandbox, &vm)
    };
    let vms: Vec<_> = stream::iter(0..VM_COUNT).map(create_vm).buffered(16).collect().await;
    vms[VM_COUNT - 1].wait_for_status("reconciled", |_| true).await;

    let (mut bellows_times, mut baseline_times) = (Vec::new(), Vec::new());
    for _ in 0..ROUND_COUNT {
        for (command, samples) in [(["vm", "list"], &mut bellows_times), (["get", "vms"], &mut baseline_times)] {
            let (duration, table) = measure_kubectl(&[&command[..], &["-n", &sandbox.name]].concat()).await;
            assert_eq!(table.lines().count(), VM_COUNT + 1);
            samples.push(duration);
        }
    }

    // Wait for the deletion, which would otherwise add API server load during the next benchmark.
    let delete_vm =
        async |vm: &bellows_tests::Vm| vm.api.delete(&vm.name, &Default::default()).await.map(drop).unwrap();
    stream::iter(&vms).for_each_concurrent(16, delete_vm).await;
    let (namespaces, namespace_name) = (Api::<Namespace>::all(sandbox.client.clone()), sandbox.name.clone());
    drop(sandbox);
    wait_for_deletion(&namespaces, &namespace_name).await;
    let row =
        Row::new(format!("List {VM_COUNT} VMs, vs. `kubectl get`"), compute_percentile_ms(&bellows_times, 50), "ms");
    vec![row.with_baseline(compute_percentile_ms(&baseline_times, 50)).with_target("1x")]
}
