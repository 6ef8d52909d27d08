//! A VM that was converted from KubeVirt, and its display.

use bellows_tests::cluster::run_command;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::User;

const KUBEVIRT_MANIFEST: &str = "
apiVersion: kubevirt.io/v1
kind: VirtualMachine
metadata: {name: vm-golden-check}
spec:
  runStrategy: Manual
  template:
    spec:
      terminationGracePeriodSeconds: 0
      domain:
        memory: {guest: 256Mi}
        devices:
          disks: [{name: root, disk: {}}, {name: seed, disk: {bus: virtio}}]
          interfaces: [{name: default, masquerade: {}, macAddress: '02:00:00:00:00:01'}]
      networks: [{name: default, pod: {}}]
      volumes:
        - {name: root, containerDisk: {image: 'localhost/bellows/firmware-qcow2:dev'}}
        - {name: seed, cloudInitNoCloud: {userData: hello}}
";
/// The firmware UUID that KubeVirt derives from the VM name in [`KUBEVIRT_MANIFEST`].
const FIRMWARE_UUID: &str = "0cc8f7ad-056f-5126-aa64-003a181838a2";

#[tokio::test]
async fn a_converted_vm_keeps_its_identity_and_serves_its_display() {
    let user = User::new("plugin-display").await;
    let converted_manifest =
        user.run_with_input(&["convert", "--strict", "-f", "-"], KUBEVIRT_MANIFEST).await.unwrap_stdout();
    assert_eq!(user.run_with_input(&["validate", "-f", "-"], &converted_manifest).await.unwrap_stdout(), "1 valid");
    run_command("kubectl", &["-n", &user.sandbox.name, "apply", "-f", "-"], &converted_manifest).await.unwrap_stdout();
    let start_output = user.try_run_command("start vm-golden-check").await;
    assert!(start_output.success && !start_output.stderr.contains("runStrategy"), "{start_output:?}");
    let guest_identity = user
        .run_command(
            "exec vm-golden-check -- cat /sys/class/dmi/id/product_uuid /sys/class/net/eth0/address /mnt/user-data",
        )
        .await;
    assert_eq!(guest_identity, format!("{FIRMWARE_UUID}\n02:00:00:00:00:01\nhello"));

    let mut vnc_proxy = user.spawn_command("vnc vm-golden-check --proxy-only");
    let proxy_address = vnc_proxy.wait_for_address().await;
    let mut vnc_stream = TcpStream::connect(&proxy_address).await.unwrap();
    let mut send_and_receive = async |request: &[u8], response_length: usize| {
        let mut response = vec![0; response_length];
        vnc_stream.write_all(request).await.unwrap();
        vnc_stream.read_exact(&mut response).await.unwrap();
        response
    };
    let protocol_version = send_and_receive(b"", 12).await;
    assert_eq!(protocol_version, b"RFB 003.008\n");
    assert_eq!(send_and_receive(&protocol_version, 2).await, [1, 1], "expected one RFB security type: None");
    assert_eq!(send_and_receive(&[1], 4).await, [0; 4]);
    let framebuffer_size = send_and_receive(&[1], 4).await;
    assert!(u16::from_be_bytes([framebuffer_size[0], framebuffer_size[1]]) >= 640);

    assert!(TcpStream::connect(&proxy_address).await.is_err(), "a second client can connect to {proxy_address}");
    drop((vnc_stream, vnc_proxy));

    let screenshot_file = tempfile::NamedTempFile::new().unwrap();
    user.run_command(&format!("screenshot vm-golden-check --file {}", screenshot_file.path().display())).await;
    let screenshot = std::fs::read(screenshot_file.path()).unwrap();
    assert!(screenshot.starts_with(b"\x89PNG") && screenshot[screenshot.len() - 8..].starts_with(b"IEND"));
    assert!(u32::from_be_bytes(screenshot[16..20].try_into().unwrap()) >= 640);

    user.run_command("stop vm-golden-check").await;
    assert_eq!(user.get_vm("vm-golden-check").get_status().await.pod_name, None);
}
