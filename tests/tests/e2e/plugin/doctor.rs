//! `kubectl vm doctor`, run by the cluster's administrator.

use bellows_shared::vm::VirtualMachine;
use bellows_tests::cluster::run_kubectl;
use bellows_tests::{Sandbox, wait_until};

#[tokio::test]
async fn doctor_passes_on_a_healthy_cluster_and_deletes_its_probe_vm() {
    let sandbox = Sandbox::new("doctor").await;
    let report = run_kubectl(&["vm", "doctor", "--namespace", &sandbox.name]).await.unwrap_stdout();
    assert_eq!(report.lines().filter(|line| line.starts_with("ok ")).count(), 6, "{report}");
    assert!(report.contains("resolved kubernetes.default.svc"), "{report}");
    let vms = sandbox.get_api::<VirtualMachine>();
    wait_until("the probe VM to be deleted", async || {
        vms.list(&Default::default()).await.unwrap().items.is_empty().then_some(())
    })
    .await;
}

#[tokio::test]
async fn doctor_gives_the_command_that_fixes_a_restricted_namespace() {
    let sandbox = Sandbox::with_pod_security_level("doctor", "restricted").await;
    let output = run_kubectl(&["vm", "doctor", "--namespace", &sandbox.name]).await;
    let expected_command =
        format!("kubectl label namespace {} --overwrite pod-security.kubernetes.io/enforce=baseline", sandbox.name);
    assert!(!output.success && output.stdout.contains(&expected_command), "{output:?}");
}
