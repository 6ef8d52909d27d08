//! The agent boots on an unwritable root disk, reports an OOM kill, and stops a command with its image's `StopSignal`.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, symlink};

use bellows_shared::names::RUNNER_CONTAINER;
use bellows_shared::vm::LastExit;
use bellows_tests::cluster::{NODES, run_command};
use bellows_tests::registry::create_ready_pod;
use bellows_tests::storage::{Volume, VolumeSpec};
use bellows_tests::{BUSYBOX_IMAGE, Sandbox, Vm, disks, exec_in_container, run_with_timeout, wait_until};
use futures::AsyncReadExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::LogParams;
use serde_json::{Value, json};

/// An image that is preloaded on the nodes, with `StopSignal` SIGUSR1 and a `VOLUME` at `/.bellows/disk-helper`.
const PLAIN_IMAGE: &str = "10.96.0.250:5000/plain:dev";
const POSTGRES_IMAGE: &str = "localhost/bellows/postgres:dev";
const DEBIAN_IMAGE: &str = "localhost/bellows/debian-cloud:dev";

async fn wait_for_log(vm: &Vm, expected_text: &str) {
    wait_until(&format!("{expected_text:?} in the log"), async || {
        vm.get_log().await.contains(expected_text).then_some(())
    })
    .await;
}

/// Returns the pod's whole log and the VM's `lastExit`, after `exit_trigger` has terminated the run.
async fn follow_run_to_exit(vm: &Vm, exit_trigger: impl Future) -> (String, LastExit) {
    let log_params = LogParams { follow: true, container: Some(RUNNER_CONTAINER.into()), ..Default::default() };
    let mut log_stream = vm.pods.log_stream(&vm.get_pod_name().await, &log_params).await.unwrap();
    let mut log = String::new();
    tokio::join!(run_with_timeout("the end of the log", log_stream.read_to_string(&mut log)), exit_trigger).0.unwrap();
    (log, *vm.wait_for_status("terminated", |status| status.last_exit.is_some()).await.last_exit.unwrap())
}

/// Runs `kubectl vm stop` with its defaults, checks that the guest shut down cleanly, and returns the pod's log.
async fn stop_vm_cleanly(sandbox: &Sandbox, vm: &Vm) -> String {
    let stop_request =
        async { run_command("kubectl", &["vm", "-n", &sandbox.name, "stop", &vm.name], "").await.unwrap_stdout() };
    let (log, exit) = follow_run_to_exit(vm, stop_request).await;
    assert!(log.contains("ShutDown: the guest shut down"), "{log}");
    assert!(!exit.failed && exit.reason != "ShutdownTimedOut", "{exit:?}");
    log
}

async fn reboot_guest(vm: &Vm) {
    let read_boot_id_command = "cat /proc/sys/kernel/random/boot_id";
    let (pod_name, boot_id) = (vm.get_pod_name().await, vm.run_ssh(read_boot_id_command).await);
    vm.try_run_ssh("reboot").await;
    wait_until("boot_id to change", async || {
        let status = vm.get_status().await;
        assert_eq!((status.last_exit, status.pod_name.as_ref()), (None, Some(&pod_name)));
        let output = vm.try_run_ssh(read_boot_id_command).await;
        (output.success && output.stdout.trim() != boot_id).then_some(())
    })
    .await;
}

/// Reads the `needs_recovery` flag in the superblock of the ext4 file system that starts at `offset_bytes`.
fn needs_journal_recovery(volume: &Volume, offset_bytes: u64) -> bool {
    let mut incompatible_features = [0];
    File::open(volume.get_disk_path())
        .unwrap()
        .read_exact_at(&mut incompatible_features, offset_bytes + 1024 + 0x60)
        .unwrap();
    incompatible_features[0] & 4 != 0
}

#[tokio::test]
async fn a_guest_reboots_with_its_data_when_its_root_disk_has_no_free_block_or_inode() {
    let sandbox = Sandbox::new("full-root").await;
    let spec = json!({
        "disks": [{ "name": "scratch", "mountPath": "/scratch", "tmpfs": { "size": "1Mi" } }],
        "guest": { "rootDisk": { "image": BUSYBOX_IMAGE, "size": "8Mi" }, "command": ["sleep", "infinity"] },
    });
    let vm = sandbox.create_running_vm("vm", spec).await;
    let inspect_script = "cat /root/note /etc/hostname; grep -c localhost /etc/hosts; stat -fc %T /scratch";
    let expected_output = format!("kept\nvm-{}\n2\ntmpfs", vm.get_pod_name().await);

    vm.run_ssh(
        "echo kept >/root/note; umount /scratch; rmdir /scratch; : >/etc/hostname; rm /etc/hosts; sync
        for attempt in 1 2 3; do cat /dev/zero >>/filler; sync; done; ! mkdir /no-space",
    )
    .await;
    reboot_guest(&vm).await;
    assert_eq!(vm.run_ssh(inspect_script).await, expected_output);

    vm.run_ssh(
        "set -e; rm /filler; mkdir /inodes; umount /scratch; rmdir /scratch; : >/etc/hostname; rm /etc/hosts; sync
        index=0; while true >/inodes/$index; do index=$((index + 1)); done; test $(stat -fc %d /) = 0",
    )
    .await;
    reboot_guest(&vm).await;
    assert_eq!(vm.run_ssh(inspect_script).await, expected_output);
    vm.run_ssh("rm /inodes/1 && echo more >/root/new && ! touch /lost-at-the-next-boot").await;
}

#[tokio::test]
async fn a_read_only_root_file_system_without_mount_points_boots() {
    let sandbox = Sandbox::new_privileged("read-only-root").await;
    let volume = VolumeSpec::new_filesystem(32).create_pvc(&sandbox, "root").await;
    let source_directory = volume.get_path().join("source");
    fs::create_dir_all(source_directory.join("etc")).unwrap();
    fs::write(source_directory.join("etc/hostname"), "stale\n").unwrap();
    fs::write(source_directory.join("note"), "kept\n").unwrap();
    symlink("../run/resolv.conf", source_directory.join("etc/resolv.conf")).unwrap();
    let format_script = "mkfs.ext4 -q -d source disk.img 16M && tune2fs -O read-only disk.img && rm -r source";
    run_command("sh", &["-c", &format!(r#"cd "$0" && {format_script}"#), &volume.get_path().to_string_lossy()], "")
        .await
        .unwrap_stdout();

    let spec = json!({
        "initScript": "echo nameserver 10.96.0.10 >/etc/resolv.conf",
        "disks": [{ "name": "scratch", "mountPath": "/var/scratch", "tmpfs": { "size": "1Mi" } }],
        "guest": {
            "rootDisk": { "image": null, "persistentVolumeClaim": { "claimName": "root" } },
            "command": ["/.bellows/applets/sleep", "infinity"],
            "settings": { "sysctl": ["kernel.core_uses_pid=0"] },
        },
    });
    let vm = sandbox.create_running_vm("vm", spec).await;
    let script = "cat /note /etc/hostname /etc/resolv.conf /proc/sys/kernel/core_uses_pid; grep -c localhost /etc/hosts
        touch /var/scratch/new && ! touch /new && ! touch /etc/new";
    assert_eq!(vm.run_ssh(script).await, format!("kept\nvm-{}\nnameserver 10.96.0.10\n0\n2", vm.get_pod_name().await));
    vm.delete().await;
}

#[tokio::test]
async fn an_oom_kill_of_the_commands_child_is_reported_with_the_last_output() {
    let sandbox = Sandbox::new("oom").await;
    let script = r#"until test -e /tmp/start; do sleep 0.1; done
        awk 'BEGIN { text = sprintf("%1000000s", ""); while (1) copies[count++] = text count }'
        echo "a child exited with $?"; exit 3"#;
    let guest = json!({ "rootDisk": { "image": BUSYBOX_IMAGE }, "command": ["sh", "-c", script] });
    let vm = sandbox.create_running_vm("vm", json!({ "restartPolicy": "Never", "guest": guest })).await;

    // The OOM score adjustments of this session, the command and the agent.
    let read_scores_script = "for pid in $$ $(cat /proc/1/task/1/children); do cat /proc/$pid/oom_score_adj; done";
    assert_eq!(vm.run_ssh(read_scores_script).await, "0\n0\n-999");
    let probe_output = vm.run_in_runner(&["bellows-runner", "exec", "cat", "/proc/self/oom_score_adj"]).await;
    assert_eq!(probe_output.unwrap_stdout(), "0");

    let (log, exit) = follow_run_to_exit(&vm, vm.try_run_ssh("touch /tmp/start")).await;
    assert!(log.contains("Out of memory: Killed process") && log.contains("a child exited with 137"), "{log}");
    assert_eq!((exit.failed, &*exit.reason), (true, "GuestOutOfMemory"), "{exit:?}");
    assert!(exit.message.contains("code 3 "), "{exit:?}");
}

/// The command stops allocating just before the kernel would invoke the OOM killer.
#[tokio::test]
async fn a_guest_that_thrashes_without_available_memory_is_reported_as_out_of_memory() {
    let sandbox = Sandbox::new("thrashing").await;
    let script = r#"dd if=/dev/urandom of=/file bs=1M count=8 && sync && exec awk 'BEGIN {
        text = sprintf("%100000s", "")
        do {
            copies[count++] = text count
            while ((getline < "/proc/meminfo") > 0) if ($1 == "MemAvailable:") available_kib = $2
            close("/proc/meminfo")
        } while (available_kib > 1000)
        while (1) system("cat /file /bin/busybox >/dev/null")
    }'"#;
    let guest = json!({ "rootDisk": { "image": BUSYBOX_IMAGE }, "command": ["sh", "-c", script] });
    let vm = sandbox.create_vm("vm", json!({ "restartPolicy": "Never", "guest": guest })).await;
    let exit = vm.wait_for_status("terminated", |status| status.last_exit.is_some()).await.last_exit.unwrap();
    assert_eq!((&*exit.reason, exit.exit_code), ("GuestOutOfMemory", Some(137)), "{exit:?}");
}

#[tokio::test]
async fn a_command_gets_the_images_stop_signal_without_a_registry() {
    let sandbox = Sandbox::new("stop-signal").await;
    let script =
        "for name in TERM USR1; do trap \"echo received $name; exit\" $name; done; echo started; sleep 1d & wait";
    let guest = json!({ "rootDisk": { "image": PLAIN_IMAGE }, "command": ["/app/busybox", "sh", "-c", script] });
    let vm = sandbox.create_running_vm("vm", json!({ "guest": guest })).await;
    wait_for_log(&vm, "started").await;
    let log = stop_vm_cleanly(&sandbox, &vm).await;
    assert!(log.contains("received USR1"), "{log}");
}

#[tokio::test]
#[ignore = "slow"]
async fn a_small_guest_mounts_the_maximum_number_of_maximum_size_config_maps() {
    let sandbox = Sandbox::new("limits").await;
    let data = json!({ "key": "x".repeat((1 << 20) - 3) });
    sandbox.create_object::<ConfigMap>(json!({ "metadata": { "name": "full" }, "data": data })).await;
    let build_disk = |index| {
        let config_map = json!({ "name": "full" });
        json!({ "name": format!("d{index}"), "mountPath": format!("/mnt/{index}"), "configMap": config_map })
    };
    let env: Vec<_> = (0..1024).map(|index| json!({ "name": format!("V{index}"), "value": "v".repeat(40) })).collect();
    let guest = json!({ "env": env, "settings": { "sysctl": vec!["vm.swappiness=7"; 256] } });
    let vm = sandbox
        .create_running_vm("vm", json!({ "disks": Vec::from_iter((0..64).map(build_disk)), "guest": guest }))
        .await;
    let script = "stat -Lc %s /mnt/*/key | uniq -c | xargs; env | grep -c ^V[0-9]; cat /proc/sys/vm/swappiness";
    assert_eq!(vm.run_ssh(script).await, "64 1048573\n1024\n7");
}

#[tokio::test]
#[ignore = "slow"]
async fn postgres_with_an_idle_client_shuts_down_cleanly_on_a_default_stop() {
    let sandbox = Sandbox::new("postgres-stop").await;
    let volume = VolumeSpec::new_filesystem(256).create_pvc(&sandbox, "data").await;
    let start_script = "initdb -A trust --no-sync && echo 'host all all all trust' >> $PGDATA/pg_hba.conf &&
        exec postgres -h '*' -k /tmp";
    let guest = json!({
        "rootDisk": { "image": POSTGRES_IMAGE },
        "command": ["sh", "-c", start_script],
        "memorySlots": { "min": 4 },
        "ports": [{ "port": 5432 }],
    });
    let vm =
        sandbox.create_running_vm("db", json!({ "disks": [disks::build_mounted_disk("data")], "guest": guest })).await;
    wait_for_log(&vm, "ready to accept connections").await;

    let env = json!([{ "name": "PGHOST", "value": vm.get_status().await.pod_ip }]);
    let command = ["sh", "-c", "sleep 1h | PGAPPNAME=idle-client psql"];
    create_ready_pod(&sandbox, "client", json!({ "image": POSTGRES_IMAGE, "command": command, "env": env }), json!([]))
        .await;
    let query = ["psql", "-Atc", "select state from pg_stat_activity where application_name = 'idle-client'"];
    let pods = sandbox.get_api();
    let check_client_idle =
        async || (exec_in_container(&pods, "client", "client", &query).await.stdout.trim() == "idle").then_some(());
    wait_until("the psql client to be idle in pg_stat_activity", check_client_idle).await;

    let log = stop_vm_cleanly(&sandbox, &vm).await;
    assert!(log.contains("received fast shutdown request") && log.contains("database system is shut down"), "{log}");
    assert!(!needs_journal_recovery(&volume, 0));
}

/// Writes the disk of [`DEBIAN_IMAGE`] to the PVC `root`, from a VM with both as disks.
async fn copy_debian_disk(sandbox: &Sandbox) {
    let image_disk = json!({ "name": "image", "readOnly": true, "containerDisk": { "image": DEBIAN_IMAGE } });
    let vm = sandbox.create_running_vm("copy", json!({ "disks": [image_disk, disks::build_raw_disk("root")] })).await;
    vm.run_ssh(
        "dd if=/dev/$(dirname $(cd /sys/block; grep -lx image */serial)) of=/dev/disk/by-serial/root \
        bs=4M iflag=direct oflag=direct conv=fsync",
    )
    .await;
    vm.delete().await;
}

async fn boot_debian(sandbox: &Sandbox, spec: Value) -> Vm {
    let vm = sandbox.create_vm("web", spec).await;
    vm.wait_for_status("running", |status| status.pod_ip.is_some()).await;
    // Waits for each boot stage, because under emulation the boot exceeds the timeout of a single wait.
    for expected_text in ["running 'init-local'", "running 'init'", "running 'modules:config'", "finished at"] {
        wait_for_log(&vm, expected_text).await;
    }
    vm
}

#[tokio::test]
#[ignore = "slow"]
async fn debian_on_a_pvc_shuts_down_cleanly_and_accepts_only_the_key_of_a_recreated_vm() {
    let sandbox = Sandbox::new("debian-pvc").await;
    let volume = VolumeSpec::new_filesystem(1200).create_pvc(&sandbox, "root").await;
    copy_debian_disk(&sandbox).await;
    // The image has no resize2fs.
    let cloud_config = json!({
        "resize_rootfs": false,
        "bootcmd": ["echo boot >>/root/history"],
        "runcmd": ["echo instance >>/root/history"],
    });
    // Without `networkData`, this image can leave eth0 down at its first boot.
    let network_config = json!({ "version": 2, "ethernets": { "eth0": { "dhcp4": true } } });
    let cloud_init =
        json!({ "userData": format!("#cloud-config\n{cloud_config}"), "networkData": network_config.to_string() });
    let mut spec = json!({
        "nodeSelector": { "kubernetes.io/hostname": NODES[0] },
        "disks": [{ "name": "seed", "cloudInitNoCloud": cloud_init }],
        "guest": {
            "rootDisk": { "image": null, "persistentVolumeClaim": { "claimName": "root" } },
            "memorySlots": { "min": 6 },
        },
    });
    let vm = boot_debian(&sandbox, spec.clone()).await;
    let first_public_key = vm.run_in_runner(&["cut", "-d ", "-f2", "/vm/ssh/ssh-publickey"]).await.unwrap_stdout();
    let count_key_script =
        format!("cat /root/.ssh/authorized_keys /home/*/.ssh/authorized_keys | grep -cF {first_public_key}; :");
    assert_ne!(vm.run_ssh(&count_key_script).await, "0");
    let read_root_offset_command = "cat /sys/class/block/vda2/start";
    let root_offset_bytes = vm.run_ssh(read_root_offset_command).await.parse::<u64>().unwrap() * 512;
    assert!(needs_journal_recovery(&volume, root_offset_bytes));
    stop_vm_cleanly(&sandbox, &vm).await;
    assert!(!needs_journal_recovery(&volume, root_offset_bytes));

    vm.delete().await;
    // The first node's kubelet may still have the immutable Secret of the same name in its cache.
    spec["nodeSelector"] = json!({ "kubernetes.io/hostname": NODES[1] });
    let vm = boot_debian(&sandbox, spec).await;
    assert!(!vm.run_in_runner(&["cat", "/vm/ssh/ssh-publickey"]).await.unwrap_stdout().contains(&first_public_key));
    assert_eq!(vm.run_ssh("cat /root/history").await, "boot\ninstance\nboot");
    assert_eq!(vm.run_ssh(&count_key_script).await, "0");
}
