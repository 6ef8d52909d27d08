//! The runner's safeguards for freezes, the guest clock, the network, disks in use and memory in use.

use std::time::Duration;

use bellows_shared::names::{FORCE_DETACH_ANNOTATION, FORCE_SHRINK_ANNOTATION};
use bellows_shared::vm::{DevicePhase, condition};
use bellows_tests::link_local::LinkLocalServer;
use bellows_tests::migration::migrate_vm;
use bellows_tests::storage::VolumeSpec;
use bellows_tests::{Sandbox, Vm, disks, wait_until};
use jiff::Timestamp;
use serde_json::{Value, json};

/// Sets a force annotation for the current generation, as the plugin's `--force` does.
async fn set_force_annotation(vm: &Vm, annotation: &str, subject: &str) {
    let generation = vm.get_object().await.metadata.generation.unwrap();
    vm.patch(json!({ "metadata": { "annotations": { annotation: format!("{generation}:{subject}") } } })).await;
}

async fn start_firmware_vm(sandbox: &Sandbox, memory_slots: Value) -> Vm {
    let guest = json!({ "rootDisk": { "image": "localhost/bellows/firmware-qcow2:dev" }, "memorySlots": memory_slots });
    let cloud_init_disk = json!({ "name": "seed", "cloudInitNoCloud": { "userData": "#cloud-config\n" } });
    let vm = sandbox.create_running_vm("vm", json!({ "guest": guest, "disks": [cloud_init_disk] })).await;
    vm.wait_for_status("reported by qemu-guest-agent", |status| !status.interfaces.is_empty()).await;
    wait_until("the SSH server", async || vm.try_run_ssh("true").await.success.then_some(())).await;
    vm
}

/// Replaces all disks but the first, which is the cloud-init disk.
async fn set_volumes(vm: &Vm, pvc_names: &[&str]) {
    let cloud_init_disk = json!(vm.get_object().await.spec.disks[0]);
    disks::set_disks(
        vm,
        &Vec::from_iter(
            [cloud_init_disk].into_iter().chain(pvc_names.iter().map(|pvc_name| disks::build_raw_disk(pvc_name))),
        ),
    )
    .await;
}

#[tokio::test]
async fn a_guest_reaches_no_link_local_address_but_dns_and_its_pod_has_no_plain_qmp() {
    let sandbox = Sandbox::new_privileged("link-local").await;
    let [dns_server, other_server] = [(); 2].map(|()| LinkLocalServer::start("mock-response"));
    let init_script = format!("echo nameserver {} >>/etc/resolv.conf", dns_server.address);
    let vm = sandbox.create_running_vm("vm", json!({ "initScript": init_script })).await;

    for (server, port, is_allowed) in
        [(&dns_server, 53, true), (&dns_server, 80, false), (&other_server, 53, false), (&other_server, 80, false)]
    {
        let fetch_command = format!("printf 'GET / HTTP/1.0\\r\\n\\r\\n' | nc -w 5 {} {port}", server.address);
        assert!(
            sandbox.run_in_client_pod(&fetch_command).await.unwrap_stdout().ends_with("mock-response"),
            "the client pod got no response from the mock server at {}:{port}",
            server.address
        );
        let previous_connection_count = server.get_connection_count();
        let output = vm.try_run_ssh(&fetch_command).await;
        assert_eq!(output.stdout.ends_with("mock-response"), is_allowed, "port {port}: {output:?}");
        assert_eq!(server.get_connection_count() - previous_connection_count, usize::from(is_allowed));
    }

    // 4ED7 and 4ED8 are the ports 20183 and 20184, and 0A is LISTEN.
    let socket_table = vm.run_in_runner(&["sh", "-c", "cat /proc/net/tcp*"]).await.unwrap_stdout();
    let is_listening = |port: &str| socket_table.lines().any(|line| line.contains(port) && line.contains(" 0A "));
    assert_eq!([":4ED7 ", ":4ED8 "].map(is_listening), [true, false], "{socket_table}");
}

#[tokio::test]
async fn a_thaw_after_the_freeze_timeout_fails_and_a_busy_disk_is_detached_only_by_force() {
    let sandbox = Sandbox::new("thaw").await;
    let _volume = VolumeSpec::new_filesystem(32).create_pvc(&sandbox, "data").await;
    let vm = sandbox.create_running_vm("vm", json!({ "disks": [disks::build_mounted_disk("data")] })).await;

    vm.run_in_runner(&["bellows-runner", "freeze", "--seconds", "1"]).await.unwrap_stdout();
    vm.wait_for_status("marked FreezeExpired", |status| status.is_condition_true(condition::FREEZE_EXPIRED)).await;
    vm.run_ssh("echo written >/data/file && sync").await;
    let thaw_output = vm.run_in_runner(&["bellows-runner", "thaw"]).await;
    assert!(!thaw_output.success && thaw_output.stderr.contains("has been writing since"), "{thaw_output:?}");
    vm.run_in_runner(&["bellows-runner", "freeze"]).await.unwrap_stdout();
    vm.run_in_runner(&["bellows-runner", "thaw"]).await.unwrap_stdout();
    vm.wait_for_status("no longer marked FreezeExpired", |status| !status.is_condition_true(condition::FREEZE_EXPIRED))
        .await;

    vm.run_ssh("setsid sleep 3600 </data/file >/dev/null 2>&1 &").await;
    disks::set_disks(&vm, &[]).await;
    assert_eq!(disks::wait_for_message(&vm, "data", "remove-volume --force").await, DevicePhase::Detaching);
    set_force_annotation(&vm, FORCE_DETACH_ANNOTATION, "data").await;
    disks::wait_for_removal(&vm, "data").await;
}

#[tokio::test]
async fn a_firmware_guest_keeps_a_disk_that_it_may_have_mounted_and_needs_no_agent_to_be_ready() {
    let sandbox = Sandbox::new("mounted").await;
    let _volume = VolumeSpec::new_filesystem(32).create_pvc(&sandbox, "data").await;
    let vm = start_firmware_vm(&sandbox, json!({})).await;
    let attach_disk = async || {
        set_volumes(&vm, &["data"]).await;
        disks::wait_for_ready(&vm, "data").await;
        vm.run_ssh("until test -b /dev/sd?; do sleep 0.1; done; ls /dev/sd?").await
    };

    let device_path = attach_disk().await;
    vm.run_ssh(&format!("mke2fs {device_path} && mkdir /data && mount {device_path} /data")).await;
    set_volumes(&vm, &[]).await;
    disks::wait_for_message(&vm, "data", "without a serial number").await;
    // This guest has no udev, so the test writes udev's record of the disk.
    let udev_record = "I:1\\nE:ID_SERIAL=0QEMU_QEMU_HARDDISK_data\\n";
    vm.run_ssh(&format!("mkdir -p /run/udev/data; printf '{udev_record}' >/run/udev/data/b$(cat /sys/block/sd?/dev)"))
        .await;
    disks::wait_for_message(&vm, "data", "mounted at /data").await;
    vm.run_ssh("echo marker >/data/file && umount /data").await;
    disks::wait_for_removal(&vm, "data").await;

    vm.run_ssh("sed -i /qemu-ga/d /etc/inittab; kill -HUP 1; while killall qemu-ga; do sleep 0.1; done").await;
    vm.wait_for_status("no longer reported by qemu-guest-agent", |status| status.interfaces.is_empty()).await;
    attach_disk().await;
    set_volumes(&vm, &[]).await;
    disks::wait_for_removal(&vm, "data").await;

    let device_path = attach_disk().await;
    assert_eq!(
        vm.run_ssh(&format!("mount {device_path} /data && cat /data/file && touch /data/new && sync")).await,
        "marker"
    );
    set_volumes(&vm, &[]).await;
    disks::wait_for_message(&vm, "data", "no qemu-guest-agent").await;
    set_force_annotation(&vm, FORCE_DETACH_ANNOTATION, "data").await;
    disks::wait_for_removal(&vm, "data").await;

    // A guest with a static address must also become ready before the boot timeout of 180 s.
    let static_address_entry = "::once:/bin/ifconfig eth0 169.254.254.254 netmask 255.255.255.252";
    vm.run_ssh(&format!(
        "sed -i 's,.*udhcpc.*,{static_address_entry},' /etc/inittab; sync; (sleep 1; reboot -f) >/dev/null 2>&1 &"
    ))
    .await;
    vm.wait_for_reason(condition::READY, "Booting").await;
    vm.wait_for_ready().await;
    assert!(!vm.get_log().await.contains("assuming that the guest has booted"));
}

#[tokio::test]
async fn a_migrated_firmware_guest_has_a_synced_clock_and_keeps_the_memory_that_it_uses() {
    let sandbox = Sandbox::new("balloon").await;
    let vm = start_firmware_vm(&sandbox, json!({ "use": 4, "max": 4 })).await;

    vm.patch(json!({ "spec": { "paused": true } })).await;
    vm.wait_for_reason(condition::PAUSED, "Paused").await;
    // The pause must be longer than the tolerance of the clock check below.
    tokio::join!(migrate_vm(&sandbox, "migration", json!({})), tokio::time::sleep(Duration::from_secs(5)));
    vm.patch(json!({ "spec": { "paused": false } })).await;
    vm.wait_for_ready().await;
    let is_clock_synced = async || {
        let start_seconds = Timestamp::now().as_second();
        let guest_seconds: i64 = vm.run_ssh("date +%s").await.parse().unwrap();
        (start_seconds - 2..=Timestamp::now().as_second() + 1).contains(&guest_seconds).then_some(())
    };
    wait_until("the guest clock to be synced", is_clock_synced).await;

    vm.run_ssh("mount -o remount,size=1G /dev/shm; dd if=/dev/zero of=/dev/shm/used bs=1M count=230").await;
    vm.request_size(json!(1), 2).await;
    vm.wait_for_reason(condition::RESIZED, "MemoryInUse").await;
    let available_mib: u64 =
        vm.run_ssh("awk '/MemAvailable/ { print int($2 / 1024) }' /proc/meminfo").await.parse().unwrap();
    assert!((20..80).contains(&available_mib), "MemAvailable is {available_mib} MiB, expected 20..80");
    vm.run_ssh("rm /dev/shm/used").await;
    vm.resize(json!(1), 4).await;

    vm.run_ssh("rmmod virtio_balloon").await;
    vm.request_size(json!(1), 2).await;
    assert!(vm.wait_for_reason(condition::RESIZED, "HotplugFailed").await.contains("scale --force"));
    assert_eq!(vm.get_status().await.memory_size.unwrap().0, 512 << 20);
    set_force_annotation(&vm, FORCE_SHRINK_ANNOTATION, "memory").await;
    vm.wait_for_resize().await;
}

#[tokio::test]
#[ignore = "slow"]
async fn a_reboot_loop_is_reported_until_the_guest_stops_rebooting() {
    let sandbox = Sandbox::new("reboot-loop").await;
    let script = "echo >>/boots; sync; test $(wc -l </boots) -gt 4 || reboot -f; exec sleep 3600";
    let vm = sandbox.create_vm("vm", json!({ "guest": { "command": ["sh", "-c", script] } })).await;
    vm.wait_for_reason(condition::READY, "RebootLoop").await;
    let pod_name = vm.get_pod_name().await;
    assert_eq!(vm.wait_for_ready().await.pod_name, Some(pod_name));
    assert_eq!(vm.run_ssh("wc -l </boots").await, "5");
}

#[tokio::test]
#[ignore = "slow"]
async fn a_vm_with_52_long_named_pvcs_is_ready_and_migrates() {
    let sandbox = Sandbox::new("many-pvcs").await;
    let (mut volumes, mut spec_disks) = (Vec::new(), Vec::new());
    for index in 0..52 {
        let pvc_name = format!("{index:0250}");
        volumes.push(VolumeSpec::new_filesystem(4).create_pvc(&sandbox, &pvc_name).await);
        spec_disks.push(json!({ "name": format!("{index:032}"), "persistentVolumeClaim": { "claimName": pvc_name } }));
    }
    let vm = sandbox.create_running_vm("vm", json!({ "disks": spec_disks })).await;
    migrate_vm(&sandbox, "migration", json!({})).await;
    let status = vm.wait_for_ready().await;
    assert_eq!(status.volume_status.iter().filter(|volume| volume.phase == DevicePhase::Ready).count(), 52);
    assert_eq!(vm.run_ssh("ls /sys/block | grep -c ^sd").await, "52");
}
