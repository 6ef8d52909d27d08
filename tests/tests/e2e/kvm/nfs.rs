//! Volumes on the VM nodes' NFS server.

use std::fs;
use std::os::unix::fs::MetadataExt;

use bellows_tests::Sandbox;
use bellows_tests::data_volume::{create_data_volume, wait_for_success};
use bellows_tests::storage::VolumeSpec;
use bellows_tests::web::WebServer;
use serde_json::json;

const ANONYMOUS_UID: u32 = 65534;

#[tokio::test]
#[ignore = "needs VM nodes"]
async fn a_compressed_qcow2_image_is_converted_onto_an_export_with_root_squash() {
    let (sandbox, server) = tokio::join!(Sandbox::new("root-squash"), WebServer::start());
    server.run_script("yes | head -c 4M >disk.raw; tool qemu-img convert -c -f raw -O qcow2 disk.raw disk.qcow2").await;
    let source = json!({ "http": { "url": server.get_http_url("complete/disk.qcow2") } });
    let volume = create_data_volume(&sandbox, "disk", VolumeSpec::new_root_squashed(16), source).await;
    wait_for_success(&sandbox, "disk").await;
    assert_eq!(volume.get_disk_path().metadata().unwrap().uid(), ANONYMOUS_UID);
    let expected_content = fs::read(server.get_directory().join("disk.raw")).unwrap();
    assert!(
        fs::read(volume.get_disk_path()).unwrap().starts_with(&expected_content),
        "the disk differs from the image"
    );
}
