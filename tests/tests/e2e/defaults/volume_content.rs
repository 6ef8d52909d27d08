//! Creating, formatting and importing disks on volumes, and keeping secret disks in memory.

use std::fs;
use std::os::unix::fs::FileExt;

use bellows_shared::data_volume::DataVolume;
use bellows_shared::names::{DISK_ANNOTATION, RUNNER_CONTAINER};
use bellows_shared::vm::condition;
use bellows_tests::data_volume::{build_manifest, create_data_volume, wait_for_failure, wait_for_success};
use bellows_tests::disks::{self, build_mounted_disk, build_raw_disk};
use bellows_tests::link_local::LinkLocalServer;
use bellows_tests::migration::migrate_vm;
use bellows_tests::storage::{Volume, VolumeSpec};
use bellows_tests::web::WebServer;
use bellows_tests::{Sandbox, Vm, exec_in_container, wait_for_object, wait_until};
use futures::future::join_all;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod, Secret};
use kube::ResourceExt;
use kube::api::ListParams;
use serde_json::{Value, json};

fn build_http_source(url: String) -> Value {
    json!({ "http": { "url": url } })
}

fn generate_random_bytes(byte_count: usize) -> Vec<u8> {
    let mut bytes = vec![0; byte_count];
    fastrand::Rng::with_seed(byte_count as u64).fill(&mut bytes);
    bytes
}

fn write_to_device(volume: &Volume, content: &[u8]) {
    let device = fs::File::options().write(true).open(volume.get_disk_path()).unwrap();
    device.write_all_at(content, 0).and_then(|()| device.sync_all()).unwrap();
}

/// Serves `disk.raw` and `disk.qcow2`, and returns the raw content. It has zeros in the middle, and its size is not
/// page-aligned.
async fn serve_small_disk() -> (WebServer, Vec<u8>) {
    let (server, mut disk_content) = (WebServer::start().await, generate_random_bytes((3 << 20) + 512));
    disk_content[1_200_000..2_500_000].fill(0);
    fs::write(server.get_directory().join("disk.raw"), &disk_content).unwrap();
    server.run_script("tool qemu-img convert -f raw -O qcow2 disk.raw disk.qcow2").await;
    (server, disk_content)
}

async fn wait_for_exit_message(vm: &Vm) -> String {
    vm.wait_for_status("terminated", |status| status.last_exit.is_some()).await.last_exit.unwrap().message
}

async fn assert_import_fails(sandbox: &Sandbox, data_volume_name: &str, source: Value, expected_message: &str) {
    let volume = create_data_volume(sandbox, data_volume_name, VolumeSpec::new_filesystem(8), source).await;
    let message = wait_for_failure(sandbox, data_volume_name).await;
    assert!(message.contains(expected_message), "{data_volume_name}: {message}");
    assert!(!volume.get_disk_path().exists(), "{data_volume_name}: a disk file exists after the failed import");
    sandbox.run_kubectl(&["delete", "dv", data_volume_name, "--wait=false"]).await.unwrap_stdout();
}

#[tokio::test]
async fn new_and_large_devices_are_formatted_and_a_full_disk_does_not_pause_the_guest() {
    let sandbox = Sandbox::new("new-volumes").await;
    let encrypted_volume =
        VolumeSpec::new_block(32).with_deferred_provisioning().create_pvc(&sandbox, "encrypted").await;
    write_to_device(&encrypted_volume, &generate_random_bytes(32 << 20));
    encrypted_volume.provision_for_pvc(&sandbox, "encrypted").await;
    let _large_volume = VolumeSpec::new_block(2 << 20).create_pvc(&sandbox, "large").await;
    let _small_volume = VolumeSpec::new_ext4(24).create_pvc(&sandbox, "small").await;
    let _hotplugged_volume = VolumeSpec::new_ext4(24).create_pvc(&sandbox, "hotplugged").await;
    let boot_disks = [build_mounted_disk("encrypted"), build_mounted_disk("large"), build_raw_disk("small")];
    let vm = sandbox.create_running_vm("vm", json!({ "disks": boot_disks })).await;
    assert_eq!(
        vm.run_ssh("echo a >/encrypted/file; echo b >/large/file; sync; cat /encrypted/file /large/file").await,
        "a\nb"
    );

    disks::set_disks(&vm, &[&boot_disks[..], &[build_raw_disk("hotplugged")]].concat()).await;
    disks::wait_for_ready(&vm, "hotplugged").await;
    for name in ["small", "hotplugged"] {
        let fill_command =
            format!("yes | dd of=/dev/disk/by-serial/{name} bs=1M iflag=fullblock oflag=direct 2>&1 || :");
        tokio::select! {
            output = vm.run_ssh(&fill_command) => {
                assert!(output.contains("No space left on device"), "{name}: {output}");
            }
            message = vm.wait_for_reason(condition::PAUSED, "VolumeFull") => {
                panic!("filling disk {name} paused the guest: {message}")
            }
        }
    }
}

#[tokio::test]
async fn a_missing_disk_is_reported_and_not_recreated() {
    let sandbox = Sandbox::new("missing-disk").await;
    let volume = VolumeSpec::new_filesystem(16).create_pvc(&sandbox, "data").await;
    let spec = json!({ "restartPolicy": "Never", "disks": [build_mounted_disk("data")] });
    let first_vm = sandbox.create_running_vm("first", spec.clone()).await;
    let is_marked_formatted =
        |pvc: &PersistentVolumeClaim| pvc.annotations().get(DISK_ANNOTATION).is_some_and(|value| value == "formatted");
    wait_for_object(&sandbox.get_api(), "data", "marked as formatted", is_marked_formatted).await;
    first_vm.delete().await;

    fs::remove_file(volume.get_disk_path()).unwrap();
    let root_disk = json!({ "image": null, "persistentVolumeClaim": { "claimName": "root" } });
    let root_volume = VolumeSpec::new_filesystem(16).create_pvc(&sandbox, "root").await;
    let missing_root_vm = sandbox
        .create_vm("missing-root", json!({ "restartPolicy": "Never", "guest": { "rootDisk": root_disk } }))
        .await;
    let second_vm = sandbox.create_vm("second", spec).await;
    let message = wait_for_exit_message(&second_vm).await;
    assert!(message.contains("previously contained a disk") && message.contains(DISK_ANNOTATION), "{message}");
    let message = wait_for_exit_message(&missing_root_vm).await;
    assert!(message.contains("contains no disk"), "{message}");
    assert!(!volume.get_disk_path().exists() && !root_volume.get_disk_path().exists());
    second_vm.delete().await;

    let vm = sandbox.create_running_vm("hotplug", json!({})).await;
    disks::set_disks(&vm, &[build_mounted_disk("data")]).await;
    disks::wait_for_message(&vm, "data", "previously contained a disk").await;
    fs::File::create_new(volume.get_disk_path()).unwrap().set_len(8 << 20).unwrap();
    disks::wait_for_message(&vm, "data", "now reads as zeros").await;
    sandbox.run_kubectl(&["annotate", "pvc/data", &format!("{DISK_ANNOTATION}-")]).await.unwrap_stdout();
    disks::wait_for_ready(&vm, "data").await;
    assert_eq!(vm.run_ssh("ls /data").await, "lost+found");
}

#[tokio::test]
async fn secret_disks_stay_in_memory_across_a_migration_and_an_empty_disk_is_labelled() {
    let sandbox = Sandbox::new("secret-disks").await;
    sandbox
        .create_object::<Secret>(json!({ "metadata": { "name": "key" }, "stringData": { "key": "marker-secret" } }))
        .await;
    let disks = json!([
        { "name": "key", "secret": { "secretName": "key" } },
        { "name": "seed", "cloudInitNoCloud": { "userData": "marker-seed" } },
        { "name": "scratch", "mountPath": "/scratch", "emptyDisk": { "size": "16Mi" } },
    ]);
    let guest = json!({ "env": [{ "name": "TOKEN", "value": "marker-env" }] });
    let vm = sandbox.create_running_vm("vm", json!({ "disks": disks, "guest": guest })).await;
    let read_label_script = "device=$(grep -lx scratch /sys/block/*/serial | cut -d/ -f4)
        dd if=/dev/$device bs=1 skip=1144 count=16 | tr -d '\\0'";
    assert_eq!(vm.run_ssh(read_label_script).await, "scratch");

    let assert_only_in_memory = async || {
        let read_disks_script = "for serial in key seed runtime; do
            device=$(grep -lx $serial /sys/block/*/serial | cut -d/ -f4)
            dd if=/dev/$device bs=64k iflag=direct 2>/dev/null | strings | grep -o 'marker-[a-z]*'; done";
        assert_eq!(vm.run_ssh(read_disks_script).await, "marker-secret\nmarker-seed\nmarker-env");
        let search_script = "grep -rlE -D skip 'marker-(secret|seed|env)' /vm/images /vm/run /tmp /dev/bellows-disks |
            while read file; do stat -f -c %T $file; done";
        assert_eq!(vm.run_in_runner(&["sh", "-c", search_script]).await.unwrap_stdout(), "tmpfs\ntmpfs\ntmpfs");
    };
    assert_only_in_memory().await;
    migrate_vm(&sandbox, "migration", json!({})).await;
    assert_only_in_memory().await;
}

#[tokio::test]
async fn an_import_to_a_new_device_without_discard_overwrites_all_previous_content() {
    let (sandbox, (server, disk_content)) = tokio::join!(Sandbox::new("stale-content"), serve_small_disk());
    let checksum = format!("sha256:{}", server.run_script("sha256sum disk.raw | cut -c-64").await);
    let source_volume = VolumeSpec::new_filesystem(8).create_pvc(&sandbox, "source").await;
    fs::write(source_volume.get_disk_path(), &disk_content).unwrap();
    let cases = [
        (
            "raw",
            json!({ "http": { "url": server.get_http_url("unframed/disk.raw"), "checksum": checksum } }),
            &disk_content[..],
        ),
        ("qcow2", build_http_source(server.get_http_url("chunked/disk.qcow2")), &disk_content),
        ("clone", json!({ "pvc": { "name": "source" } }), &disk_content),
        ("blank", json!({ "blank": {} }), &[]),
    ];
    join_all(cases.map(async |(name, source, content)| {
        let volume =
            VolumeSpec::new_block_without_discard(8).with_deferred_provisioning().create_volume(&sandbox).await;
        write_to_device(&volume, &generate_random_bytes(8 << 20));
        sandbox.create_object::<DataVolume>(build_manifest(name, &volume, source)).await;
        volume.provision_for_pvc(&sandbox, name).await;
        wait_for_success(&sandbox, name).await;
        let mut expected_content = content.to_vec();
        expected_content.resize(8 << 20, 0);
        assert!(fs::read(volume.get_disk_path()).unwrap() == expected_content, "{name} has unexpected content");
    }))
    .await;
}

#[tokio::test]
async fn an_imported_disk_fits_the_free_space_and_a_clone_keeps_its_size() {
    let sandbox = Sandbox::new("import-size").await;
    let source_volume = VolumeSpec::new_filesystem(24).create_pvc(&sandbox, "source").await;
    fs::File::create_new(source_volume.get_disk_path()).unwrap().set_len(22 << 20).unwrap();
    let blank_volume = create_data_volume(&sandbox, "blank", VolumeSpec::new_ext4(24), json!({ "blank": {} })).await;
    let clone_volume =
        create_data_volume(&sandbox, "clone", VolumeSpec::new_ext4(24), json!({ "pvc": { "name": "source" } })).await;
    tokio::join!(wait_for_success(&sandbox, "blank"), wait_for_success(&sandbox, "clone"));
    let free_bytes =
        blank_volume.run_script("echo $(($(stat -f -c '%a * %S' .) - $(stat -c %s disk.img)))").await.unwrap_stdout();
    assert!((0..3 << 20).contains(&free_bytes.parse::<i64>().unwrap()), "{free_bytes}");
    assert_eq!(clone_volume.run_script("stat -c %s disk.img").await.unwrap_stdout(), (22 << 20).to_string());
}

#[tokio::test]
async fn an_import_of_an_unsupported_format_or_an_unverifiable_length_is_rejected() {
    let (sandbox, (server, _)) = tokio::join!(Sandbox::new("formats"), serve_small_disk());
    server
        .run_script(
            "convert() { tool qemu-img convert -f raw disk.raw \"$@\"; }
            convert -O vmdk -o subformat=monolithicFlat descriptor; convert -O qed qed; convert -O parallels parallels
            convert -O qcow qcow; convert -O vpc -o subformat=fixed vhd; tool gzip vhd; mv vhd.gz vhd; touch empty",
        )
        .await;
    let cases = [
        ("descriptor", "complete/descriptor", "a VMDK descriptor"),
        ("qed", "complete/qed", "qemu-img convert -f qed"),
        ("parallels", "complete/parallels", "a Parallels image"),
        ("qcow", "complete/qcow", "a qcow (version 1) image"),
        ("vhd", "unframed/vhd", "a VHD image"),
        ("empty", "complete/empty", "the image is empty"),
        ("unframed", "unframed/disk.raw", "set spec.source.http.checksum"),
    ];
    join_all(cases.map(|(name, path, expected_message)| {
        assert_import_fails(&sandbox, name, build_http_source(server.get_http_url(path)), expected_message)
    }))
    .await;
}

#[tokio::test]
async fn an_importer_does_not_connect_to_a_link_local_address() {
    let (sandbox, server) = tokio::join!(Sandbox::new("link-local-import"), WebServer::start());
    let mock_server = LinkLocalServer::start(vec![0; 4096]);
    let mock_address = mock_server.address;
    // Positive control: other pods reach the mock.
    assert_eq!(
        sandbox.run_in_client_pod(&format!("wget -qO- {} | wc -c", mock_server.get_url())).await.unwrap_stdout(),
        "4096"
    );
    let initial_connection_count = mock_server.get_connection_count();

    let digest = format!("sha256:{:064}", 0);
    let media_type = "application/vnd.oci.image.layer.v1.tar+gzip";
    let layer = json!({ "mediaType": media_type, "digest": digest, "size": 4096, "urls": [mock_server.get_url()] });
    let image_manifest = json!({ "schemaVersion": 2, "config": layer, "layers": [layer] });
    fs::create_dir_all(server.get_directory().join("foreign/manifests")).unwrap();
    fs::write(server.get_directory().join("foreign/manifests/latest"), image_manifest.to_string()).unwrap();
    let cases = [
        ("direct", build_http_source(mock_server.get_url())),
        ("redirect", build_http_source(server.get_http_url(&format!("redirect/[::ffff:{mock_address}]/disk")))),
        ("registry", json!({ "registry": { "url": format!("http://{mock_address}/disk") } })),
        ("layer", json!({ "registry": { "url": server.get_http_url("foreign") } })),
    ];
    join_all(cases.map(|(name, source)| assert_import_fails(&sandbox, name, source, "allowedLinkLocalAddresses")))
        .await;

    // The cluster has no DNS server, so `mock.test` is added to the importer's hosts file before the redirect to it.
    let source = build_http_source(server.get_http_url("delayed-redirect/mock.test/disk"));
    let hosts_file_update = async {
        let (pods, script) = (sandbox.get_api::<Pod>(), format!("echo {mock_address} mock.test >>/etc/hosts"));
        wait_until("the importer to run", async || {
            let pod_list = pods.list(&ListParams::default().fields("status.phase=Running")).await.unwrap();
            let importer_pod = pod_list.iter().find(|pod| pod.name_any().starts_with("import-name-"))?;
            Some(
                exec_in_container(&pods, &importer_pod.name_any(), RUNNER_CONTAINER, &["sh", "-c", &script])
                    .await
                    .unwrap_stdout(),
            )
        })
        .await;
        server.release_responses();
    };
    tokio::join!(assert_import_fails(&sandbox, "name", source, "allowedLinkLocalAddresses"), hosts_file_update);
    assert_eq!(mock_server.get_connection_count(), initial_connection_count);
}
