//! Every message fits its limit when all fields are at their admission limits, and the guest is malicious.

use std::net::{Ipv4Addr, Ipv6Addr};

use bellows_protocol::control::{Interface, MAX_ROOT_IMAGE_BYTES, RootImage, State};
use bellows_protocol::devices::{Devices, Phase, PluggedDevice, Volume};
use bellows_protocol::migration::{OutgoingMigration, Stage};
use bellows_protocol::network::{Address, Network};
use bellows_protocol::pod::DEVICES_ENV;
use bellows_protocol::qmp::{Client, Event, wire};
use bellows_protocol::text::MAX_ERROR_BYTES;
use bellows_shared::config::Smbios;
use bellows_shared::defaults::apply_defaults;
use bellows_shared::run_config::{PvcMount, RunConfig, VolumeContent, build_json_env};
use bellows_shared::validation::{self, MAX_DISK_NAME_BYTES, MAX_DISKS, MAX_NETWORKS, MAX_PATH_BYTES, MAX_SPEC_BYTES};
use bellows_shared::vm::{RootImageStatus, VirtualMachineSpec};
use futures::StreamExt;
use k8s_openapi::api::core::v1::EnvVar;
use serde_json::json;

use crate::hotplug;

/// Linux's `MAX_ARG_STRLEN`.
const MAX_ENV_STRING_BYTES: usize = 128 << 10;
const MAX_OBJECT_NAME_LENGTH: usize = 253;
/// An upper bound for a command's name and ID, and its fields of fixed size.
const ENVELOPE_BYTES: u64 = 128 << 10;

/// Returns `byte_count` control characters, each of which JSON escapes to six bytes.
fn build_escaped_text(byte_count: usize) -> String {
    "\u{1}".repeat(byte_count)
}

fn build_volume(index: usize, mount_path: String) -> Volume {
    Volume {
        name: format!("{index:0MAX_DISK_NAME_BYTES$}"),
        serial: format!("{index:020}"),
        pvc_name: format!("{index:0MAX_OBJECT_NAME_LENGTH$}"),
        read_only: false,
        mount_path: Some(mount_path),
    }
}

fn build_network(index: usize) -> Network {
    Network {
        name: format!("{index:063}"),
        attachment: format!("{index:063}/{index:0MAX_OBJECT_NAME_LENGTH$}"),
        interface: format!("{index:015}"),
        mac: "02:00:00:00:00:00".into(),
        driver: "virtio-net-pci".into(),
        address: Some(Address { ip: Ipv4Addr::BROADCAST, prefix_length: 32 }),
    }
}

/// Devices that are stuck detaching fill every slot.
fn build_largest_state() -> State {
    fn build_plugged_device<T>(device: T) -> PluggedDevice<T> {
        let address = build_network(0).address;
        let error = Some(build_escaped_text(MAX_ERROR_BYTES));
        PluggedDevice { device, slot: u8::MAX, phase: Phase::Detaching, is_provided_by_pod: false, address, error }
    }
    let addresses = vec![Ipv6Addr::from_bits(u128::MAX).into(); 16];
    let interface = Interface { name: build_escaped_text(64), mac: Some(build_escaped_text(64)), addresses };
    let volume = build_plugged_device(build_volume(0, build_escaped_text(MAX_PATH_BYTES)));
    let stage = Stage::Failed { reason: "TransferFailed".into(), message: build_escaped_text(MAX_ERROR_BYTES) };
    State {
        interfaces: vec![interface; 16],
        volumes: vec![volume; hotplug::MAX_VOLUMES.into()],
        networks: vec![build_plugged_device(build_network(0)); hotplug::MAX_NETWORKS.into()],
        migration: Some(OutgoingMigration { id: "u".repeat(36), stage, progress: Default::default() }),
        root_image: Some(Box::new(RootImage { id: "a".repeat(MAX_ROOT_IMAGE_BYTES), ..RootImage::default() })),
        ..State::default()
    }
}

#[tokio::test]
async fn the_controller_parses_the_largest_state_event() {
    let (controller_stream, mut runner_stream) = tokio::io::duplex(1 << 16);
    let (_client, mut events) = Client::for_runner(controller_stream);
    let state = build_largest_state();
    wire::write_line(&mut runner_stream, &Event::new(&state)).await.unwrap();
    assert!(events.next().await.unwrap().parse() == Some(state));
}

/// `Run` contains the state. `Receive` contains its devices, and a workload of at most `MAX_LINE_BYTES`.
#[test]
fn the_largest_switchover_messages_are_within_the_line_limit() {
    let encoded_bytes = wire::encode_line(&build_largest_state()).len() as u64 + wire::MAX_LINE_BYTES + ENVELOPE_BYTES;
    assert!(encoded_bytes <= wire::MAX_RUNNER_LINE_BYTES, "the encoded message has {encoded_bytes} bytes");
}

#[test]
fn the_largest_device_list_is_within_the_line_limit() {
    let volumes = (0..MAX_DISKS).map(|index| build_volume(index, build_escaped_text(MAX_PATH_BYTES))).collect();
    let encoded_bytes =
        wire::encode_line(&Devices { volumes, networks: (0..=MAX_NETWORKS).map(build_network).collect() }).len();
    assert!(
        encoded_bytes as u64 + ENVELOPE_BYTES <= wire::MAX_LINE_BYTES,
        "the encoded message has {encoded_bytes} bytes"
    );
}

#[test]
fn the_largest_admitted_spec_fits_the_environment_variables() {
    // Pad the mount paths, which both environment variables contain, until the spec reaches `MAX_SPEC_BYTES`.
    let build_devices = |padding_bytes: usize| {
        let build_path = |index| format!("/{index}/{}", "$".repeat((padding_bytes + index) / MAX_DISKS));
        let volumes = (0..MAX_DISKS).map(|index| build_volume(index, build_path(index))).collect();
        Devices { volumes, networks: (0..=MAX_NETWORKS).map(build_network).collect() }
    };
    let build_spec = |devices: &Devices| {
        let disks = devices.volumes.iter().map(|Volume { name, pvc_name, mount_path, .. }| {
            json!({ "name": name, "mountPath": mount_path, "persistentVolumeClaim": { "claimName": pvc_name } })
        });
        let networks =
            (0..MAX_NETWORKS).map(|index| json!({ "name": index.to_string(), "multus": { "networkName": "a" } }));
        let guest = json!({ "rootDisk": { "persistentVolumeClaim": { "claimName": "root" } } });
        let spec = json!({ "guest": guest, "disks": Vec::from_iter(disks), "networks": Vec::from_iter(networks) });
        apply_defaults(&serde_json::from_value::<VirtualMachineSpec>(spec).unwrap())
    };
    let validate_spec =
        |padding_bytes| validation::validate_stored_spec("vm", &build_spec(&build_devices(padding_bytes)));
    let first_rejected_bytes =
        Vec::from_iter(0..MAX_SPEC_BYTES).partition_point(|&padding_bytes| validate_spec(padding_bytes).is_ok());
    let error_message = validate_spec(first_rejected_bytes).unwrap_err().to_string();
    assert!(error_message.starts_with("spec: Too long"), "{error_message}");

    let devices = build_devices(first_rejected_bytes - 1);
    let mut config = RunConfig::new(&"n".repeat(63), &"n".repeat(54), &"u".repeat(36), build_spec(&devices)).unwrap();
    let pvcs = config.spec.list_pvc_uses().map(|pvc_use| {
        let content = VolumeContent::FormattedDisk;
        (
            pvc_use.disk_name.into(),
            PvcMount {
                name: pvc_use.pvc_name.into(),
                is_block_device: false,
                capacity_bytes: u64::MAX,
                read_only: false,
                content,
            },
        )
    });
    config.pvcs = pvcs.collect();
    let [manufacturer, product, version, sku, family] = [(); 5].map(|()| Some("$".repeat(64)));
    config.hardware.smbios = Smbios { manufacturer, product, version, sku, family };
    config.allowed_link_local_addresses = vec![Ipv6Addr::from_bits(u128::MAX).into(); 64];
    config.cached_root_image =
        Some(Box::new(RootImageStatus { id: "a".repeat(MAX_ROOT_IMAGE_BYTES), ..Default::default() }));
    for EnvVar { name, value, .. } in [config.to_env(), build_json_env(DEVICES_ENV, &devices)] {
        let encoded_bytes = format!("{name}={}\0", value.unwrap()).len();
        assert!(encoded_bytes <= MAX_ENV_STRING_BYTES, "{name} has {encoded_bytes} bytes");
    }
}
