//! The files in `examples/`, applied unmodified.

use std::fs;

use bellows_shared::migration::{VirtualMachineMigration, phase};
use bellows_shared::operation::{OperationPhase, VirtualMachineOperation};
use bellows_shared::vm::VirtualMachine;
use bellows_tests::cluster::{run_command, run_kubectl};
use bellows_tests::{Sandbox, Vm, wait_for_object, wait_until};

const EXAMPLES_DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples");

#[tokio::test]
async fn every_example_is_accepted_and_reconciled() {
    let sandbox = Sandbox::new("examples").await;
    // The quota prevents booting, which the slow test covers.
    sandbox.run_kubectl(&["create", "quota", "no-guests", "--hard=pods=0"]).await.unwrap_stdout();
    let apply_output = sandbox
        .run_kubectl(&["apply", "--validate=strict", "--warnings-as-errors", "-f", EXAMPLES_DIRECTORY])
        .await
        .unwrap_stdout();
    assert!(apply_output.lines().count() >= fs::read_dir(EXAMPLES_DIRECTORY).unwrap().count());
    for vm in sandbox.get_api::<VirtualMachine>().list(&Default::default()).await.unwrap() {
        let status = Vm::from_object(&sandbox, &vm).wait_for_status("reconciled", |_| true).await;
        assert!(status.conditions.iter().all(|condition| condition.reason != "InvalidSpec"), "{status:?}");
    }
}

/// Applies `file_name` with `original_text` replaced by `replacement`, and waits until the VM `vm_name` is ready.
async fn boot_example(
    sandbox: &Sandbox,
    file_name: &str,
    vm_name: &str,
    (original_text, replacement): (&str, &str),
) -> Vm {
    let manifests = fs::read_to_string(format!("{EXAMPLES_DIRECTORY}/{file_name}")).unwrap();
    assert!(manifests.contains(original_text), "{file_name} does not contain {original_text:?}");
    run_command("kubectl", &["-n", &sandbox.name, "apply", "-f", "-"], &manifests.replace(original_text, replacement))
        .await
        .unwrap_stdout();
    let vm = Vm::from_object(sandbox, &sandbox.get_api().get(vm_name).await.unwrap());
    vm.wait_for_ready().await;
    vm
}

#[tokio::test]
#[ignore = "slow"]
async fn every_example_behaves_as_documented() {
    const NO_REPLACEMENT: (&str, &str) = ("", "");
    let sandbox = Sandbox::new("examples-run").await;
    let apply_example = async |file_name| {
        sandbox.run_kubectl(&["apply", "-f", &format!("{EXAMPLES_DIRECTORY}/{file_name}")]).await.unwrap_stdout()
    };

    let vm = boot_example(&sandbox, "vm.yaml", "example", NO_REPLACEMENT).await;
    apply_example("migration.yaml").await;
    let migration =
        wait_for_object(&sandbox.get_api(), "migrate-example", "finished", VirtualMachineMigration::is_finished).await;
    assert_eq!(migration.get_phase(), Some(phase::SUCCEEDED));
    apply_example("restart.yaml").await;
    let operation =
        wait_for_object(&sandbox.get_api(), "restart-example", "finished", VirtualMachineOperation::is_finished).await;
    assert_eq!(operation.get_phase(), OperationPhase::Succeeded);
    vm.delete().await;

    let vm = boot_example(&sandbox, "web-server.yaml", "web", NO_REPLACEMENT).await;
    wait_until("the HTTP response", async || {
        (sandbox.run_in_client_pod("timeout 5 wget -qO- http://web/").await.stdout == "Hello from a VM").then_some(())
    })
    .await;
    vm.delete().await;

    let vm = boot_example(&sandbox, "instance-type.yaml", "with-instancetype", NO_REPLACEMENT).await;
    let (_, initial_memory_mib) = vm.get_guest_size().await;
    run_kubectl(&["vm", "-n", &sandbox.name, "scale", "with-instancetype", "--instancetype", "medium"])
        .await
        .unwrap_stdout();
    assert_eq!(vm.get_guest_size().await, (2, initial_memory_mib + 256));
    vm.delete().await;

    let vm = boot_example(&sandbox, "overlay.yaml", "overlay", NO_REPLACEMENT).await;
    assert!(vm.run_ssh("ip address show eth1").await.contains(&vm.get_status().await.extra_net_ip.unwrap()));
    vm.delete().await;

    let vm = boot_example(&sandbox, "persistent-disk.yaml", "persistent", NO_REPLACEMENT).await;
    assert_eq!(vm.run_ssh("grep -c '^/dev/sd. /data ' /proc/mounts").await, "1");
    vm.delete().await;

    // The embedded cluster has no access to a registry.
    let image_replacement = ("quay.io/containerdisks/debian:13", "localhost/bellows/firmware-qcow2:dev");
    let vm = boot_example(&sandbox, "cloud-image.yaml", "debian", image_replacement).await;
    assert_eq!(vm.run_ssh("ls /sys/firmware | grep efi; head -1 /mnt/user-data").await, "efi\n#cloud-config");
}
