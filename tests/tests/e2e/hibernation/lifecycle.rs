//! When a guest hibernates and wakes, and what survives that.

use std::fs::File;
use std::io;
use std::net::{IpAddr, SocketAddr, TcpStream, UdpSocket};
use std::os::fd::AsRawFd;
use std::path::Path;
use std::time::{Duration, Instant};

use bellows_shared::vm::{Phase, condition};
use bellows_tests::disks::{self, build_mounted_disk};
use bellows_tests::hibernation::{
    EchoClient, UDP_PORT, build_spec, get_pod_address, hibernate_vm, try_hibernate, wait_for_hibernation, wait_for_wake,
};
use bellows_tests::migration::migrate_vm;
use bellows_tests::network_namespace::run_in_control_plane;
use bellows_tests::storage::VolumeSpec;
use bellows_tests::{Sandbox, Vm, integrity_checker, qemu_processes, wait_for_object, wait_until};
use kube::api::DeleteParams;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;
use serde_json::json;

fn get_time_since_last_ack(stream: &TcpStream) -> Duration {
    // SAFETY: every field is an integer.
    let mut info: libc::tcp_info = unsafe { std::mem::zeroed() };
    let mut info_bytes = size_of_val(&info) as libc::socklen_t;
    // SAFETY: the call writes at most `info_bytes` to `info`.
    let result = unsafe {
        libc::getsockopt(stream.as_raw_fd(), libc::IPPROTO_TCP, libc::TCP_INFO, (&raw mut info).cast(), &mut info_bytes)
    };
    assert_eq!(result, 0, "{}", io::Error::last_os_error());
    Duration::from_millis(info.tcpi_last_ack_recv.into())
}

/// Whether a process has the lock with which QEMU excludes other writers.
fn has_write_lock(disk_path: &Path) -> bool {
    let mut lock =
        libc::flock { l_type: libc::F_WRLCK as _, l_whence: libc::SEEK_SET as _, l_start: 201, l_len: 1, l_pid: 0 };
    fcntl(File::open(disk_path).unwrap(), FcntlArg::F_OFD_GETLK(&mut lock)).unwrap();
    i32::from(lock.l_type) != libc::F_UNLCK
}

async fn wait_for_memory_request(vm: &Vm, expected_request: &str) {
    wait_for_object(&vm.pods, &vm.get_pod_name().await, &format!("allocated {expected_request}"), |pod| {
        let statuses = json!(pod.status)["containerStatuses"].take();
        statuses
            .as_array()
            .into_iter()
            .flatten()
            .any(|status| status["allocatedResources"]["memory"] == expected_request)
    })
    .await;
}

/// Sends one datagram, which is never retransmitted, to a hibernated guest, and asserts that the guest receives it once.
async fn assert_datagram_wakes(vm: &Vm, address: IpAddr) {
    let local_address = if address.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" };
    let socket = run_in_control_plane(move || UdpSocket::bind(local_address)).unwrap();
    socket.send_to(b"wake", SocketAddr::new(address, UDP_PORT)).unwrap();
    assert_eq!(wait_for_wake(vm).await, "Traffic");
    let script = if address.is_ipv4() {
        "awk '/^Udp: [0-9]/ { print $3 }' /proc/net/snmp"
    } else {
        "awk '/Udp6NoPorts/ { print $2 }' /proc/net/snmp6"
    };
    assert_eq!(vm.run_ssh(script).await, "1", "the number of datagrams received at {address}");
}

#[tokio::test]
async fn an_idle_guest_hibernates_despite_probes_and_keep_alives_and_wakes_on_an_open_connection() {
    let sandbox = Sandbox::new("hibernation-idle").await;
    let spec = build_spec(json!({
        "hibernation": { "idleTimeoutSeconds": 10 },
        "readinessProbe": { "httpGet": { "path": "hostname", "port": "http" }, "periodSeconds": 2, "timeoutSeconds": 20 },
        "guest": { "memorySlots": { "max": 3 } },
    }));
    let vm = sandbox.create_running_vm("vm", spec).await;
    let mut client = EchoClient::connect_after_boot(get_pod_address(&vm).await).await;
    client.enable_keep_alive();
    client.assert_echo();

    let status = wait_for_hibernation(&vm).await;
    let hibernated_at = Instant::now();
    assert_eq!(
        (status.ready, status.find_condition(condition::HIBERNATED).unwrap().reason.as_str()),
        (Some(true), "Idle")
    );
    assert!(qemu_processes::list_for_vm(&sandbox, "vm").is_empty());
    wait_for_memory_request(&vm, "16Mi").await;
    vm.request_size(json!(1), 3).await;
    vm.wait_for_reason(condition::RESIZED, "Hibernated").await;
    let was_answered = || get_time_since_last_ack(&client.0) + Duration::from_secs(3) < hibernated_at.elapsed();
    wait_until("a reply to a keep-alive", async || was_answered().then_some(())).await;
    assert!(vm.run_in_runner(&["/usr/bin/bellows-runner", "probe"]).await.success);
    assert!(qemu_processes::list_for_vm(&sandbox, "vm").is_empty());

    vm.patch(json!({ "spec": { "hibernation": { "idleTimeoutSeconds": null } } })).await;
    client.assert_echo();
    assert_eq!(wait_for_wake(&vm).await, "Traffic");
    let start_seconds = jiff::Timestamp::now().as_second();
    let output = vm.run_ssh("date +%s; netstat -tn").await;
    assert!(output.lines().next().unwrap().parse::<i64>().unwrap() >= start_seconds - 1, "{output}");
    assert!(output.contains(&client.0.local_addr().unwrap().ip().to_string()), "{output}");
    assert_eq!(vm.wait_for_resize().await.memory_size.unwrap().0, 384 << 20);

    hibernate_vm(&sandbox, &vm).await;
    let last_pod_ip = vm.get_pod().await.status.unwrap().pod_ips.unwrap().pop().unwrap();
    assert_datagram_wakes(&vm, last_pod_ip.ip.parse().unwrap()).await;

    hibernate_vm(&sandbox, &vm).await;
    vm.patch(json!({ "spec": { "runStrategy": "Halted" } })).await;
    let status = vm.wait_for_status("stopped", |status| status.pod_name.is_none()).await;
    assert_eq!((status.phase, status.restart_count), (Some(Phase::Stopped), 0));
    assert_eq!(status.last_exit.unwrap().reason, "Halted");
}

/// `BELLOWS_CYCLES` sets the number of cycles, and `BELLOWS_SEED` their timing.
#[tokio::test]
async fn connections_at_random_moments_of_a_hibernation_succeed_and_no_data_is_lost() {
    let get_setting = |name, default_value| std::env::var(name).map_or(default_value, |text| text.parse().unwrap());
    let (cycle_count, mut rng) =
        (get_setting("BELLOWS_CYCLES", 3), fastrand::Rng::with_seed(get_setting("BELLOWS_SEED", 1)));
    let sandbox = Sandbox::new("hibernation-cycles").await;
    let boot_volume = VolumeSpec::new_filesystem(32).create_pvc(&sandbox, "boot").await;
    let _hotplugged_volume = VolumeSpec::new_block(32).create_pvc(&sandbox, "hotplugged").await;
    let spec = build_spec(json!({
        "extraNetwork": { "enable": true },
        "disks": [build_mounted_disk("boot")],
        "guest": { "cpus": { "max": 2 }, "memorySlots": { "max": 3 } },
    }));
    let vm = sandbox.create_running_vm("vm", spec).await;
    disks::set_disks(&vm, &["boot", "hotplugged"].map(build_mounted_disk)).await;
    disks::wait_for_ready(&vm, "hotplugged").await;
    let status = vm.resize(json!(2), 3).await;
    let addresses: [IpAddr; 2] = [status.pod_ip, status.extra_net_ip].map(|address| address.unwrap().parse().unwrap());
    let mut idle_client = EchoClient::connect_after_boot(addresses[0]).await;
    integrity_checker::start_checker(&vm, "/ /boot /hotplugged").await;

    // The control plane has not resolved the overlay address yet.
    hibernate_vm(&sandbox, &vm).await;
    assert!(has_write_lock(&boot_volume.get_disk_path()));
    assert_datagram_wakes(&vm, addresses[1]).await;
    for cycle_index in 0..cycle_count {
        let (delay, address) = (Duration::from_millis(rng.u64(1000..2500)), addresses[rng.usize(..2)]);
        let client_task = tokio::task::spawn_blocking(move || {
            std::thread::sleep(delay);
            EchoClient::try_connect(address).unwrap().assert_echo();
        });
        let output = try_hibernate(&sandbox, &vm).await;
        assert!(output.success || output.stderr.contains("the save was cancelled"), "cycle {cycle_index}: {output:?}");
        client_task.await.unwrap();
        idle_client.assert_echo();
    }
    integrity_checker::assert_intact(&vm).await;
    assert!(matches!(vm.get_guest_size().await, (2, 300..)));

    // A change of disks applies when the guest wakes.
    hibernate_vm(&sandbox, &vm).await;
    disks::set_disks(&vm, &[build_mounted_disk("hotplugged")]).await;
    vm.run_ssh("pkill -f random-data; umount /boot; true").await;
    disks::wait_for_removal(&vm, "boot").await;
    assert!(!has_write_lock(&boot_volume.get_disk_path()));

    // The wake uses the disk from a replaced attachment pod.
    hibernate_vm(&sandbox, &vm).await;
    let attachment_pod_name = disks::wait_for_ready(&vm, "hotplugged").await.attach_pod_name.unwrap();
    let old_pod_uid = vm.pods.get(&attachment_pod_name).await.unwrap().metadata.uid;
    vm.pods.delete(&attachment_pod_name, &DeleteParams::default().grace_period(1)).await.unwrap();
    wait_until("a new attachment pod", async || {
        let pod_name = disks::wait_for_ready(&vm, "hotplugged").await.attach_pod_name?;
        let pod = vm.pods.get(&pod_name).await.ok()?;
        (pod.metadata.uid != old_pod_uid && pod.status?.phase? == "Running").then_some(())
    })
    .await;
    assert_eq!(
        vm.run_ssh("sync; ls /sys/block | grep -c sd; ls /hotplugged/integrity-check").await,
        "1\n/hotplugged/integrity-check"
    );
    assert_eq!(vm.get_status().await.restart_count, 0);
}

#[tokio::test]
#[ignore = "slow"]
async fn a_migration_a_pause_an_operation_and_a_command_each_wake_the_guest() {
    let sandbox = Sandbox::new("hibernation-wake").await;
    let spec = build_spec(
        json!({ "hibernation": { "wakeOnConnection": false }, "autoscaling": {}, "guest": { "memorySlots": { "max": 8 } } }),
    );
    let vm = sandbox.create_running_vm("vm", spec).await;
    let boot_id = vm.run_ssh("cat /proc/sys/kernel/random/boot_id").await;
    let run_plugin =
        async |verb: &str| bellows_tests::cluster::run_kubectl(&["vm", "-n", &sandbox.name, verb, "vm"]).await;

    hibernate_vm(&sandbox, &vm).await;
    wait_for_memory_request(&vm, "16Mi").await;
    migrate_vm(&sandbox, "migration", json!({})).await;
    assert_ne!(json!(vm.get_pod().await.spec)["containers"][0]["resources"]["requests"]["memory"], "16Mi");

    hibernate_vm(&sandbox, &vm).await;
    let script = format!("timeout 2 wget -qO- {}/hostname", get_pod_address(&vm).await);
    assert!(!sandbox.run_in_client_pod(&script).await.success);
    run_plugin("wake").await.unwrap_stdout();
    assert_eq!(wait_for_wake(&vm).await, "Requested");

    hibernate_vm(&sandbox, &vm).await;
    run_plugin("pause").await.unwrap_stdout();
    assert!(try_hibernate(&sandbox, &vm).await.stderr.contains("spec.paused is true"));
    run_plugin("unpause").await.unwrap_stdout();

    hibernate_vm(&sandbox, &vm).await;
    let command = ["/usr/bin/bellows-runner", "exec", "--", "cat", "/proc/sys/kernel/random/boot_id"];
    assert_eq!(vm.run_in_runner(&command).await.unwrap_stdout(), boot_id);
    assert_eq!(wait_for_wake(&vm).await, "Session");
    let script = format!("{} && grep oom_kill /proc/vmstat", bellows_tests::autoscaling::build_allocation_script(400));
    assert_eq!(vm.run_ssh(&script).await, "oom_kill 0");
}
