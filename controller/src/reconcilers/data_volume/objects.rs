//! Builds the PVC and the pods of a DataVolume.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use anyhow::{Context as _, Result};
use bellows_protocol::import::{self, Import, Origin};
use bellows_protocol::pod::{self, ServeDisk};
use bellows_shared::config::{Proxy, VirtualMachineConfigSpec};
use bellows_shared::data_volume::{AccessMode, DataVolume, OVERWRITE_ANNOTATION, Source};
use bellows_shared::holders::{self, Holder, Holders};
use bellows_shared::names::{DATA_VOLUME_LABEL, POPULATION_PENDING_ANNOTATION, format_runner_secret_name};
use bellows_shared::quantity::Quantity;
use bellows_shared::run_config::VolumeContent;
use k8s_openapi::api::core::v1::{Container, PersistentVolumeClaim, Volume, VolumeMount};
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};

use super::observe::ObservedDataVolume;
use crate::cache::Key;
use crate::model::Pvc;
use crate::pods::container::EPHEMERAL_STORAGE;
use crate::pods::helper::HelperPod;

/// On a pod: the number of attempts that had failed when it was created.
pub const ATTEMPT_ANNOTATION: &str = "vm.neon.tech/attempt";
/// On a pod: its DataVolume, as `namespace/name`.
pub const VOLUME_ANNOTATION: &str = "vm.neon.tech/data-volume";
/// Most images are far smaller than their PVC, and a larger request could make the pod unschedulable.
const MAX_SCRATCH_REQUEST_BYTES: u64 = 4 << 30;
/// Ephemeral storage for the importer's log and the disk's buffered first bytes.
const SCRATCH_MARGIN_BYTES: u64 = 256 << 20;

pub fn format_importer_name(observed: &ObservedDataVolume) -> String {
    format_pod_name("import", observed)
}

pub fn format_server_name(observed: &ObservedDataVolume) -> String {
    format_pod_name("clone-source", observed)
}

/// The name is deterministic, so a retried create request cannot result in two pods.
fn format_pod_name(role: &str, observed: &ObservedDataVolume) -> String {
    format!("{role}-{:.32}-{:.13}", observed.volume.name_any().replace('.', "-"), observed.uid())
}

/// Returns the name of the Secret with the certificate of a clone's server and importer. The name is reserved, so no VM
/// can mount the Secret.
pub fn format_secret_name(observed: &ObservedDataVolume) -> String {
    format_runner_secret_name(&format!("clone-{}", observed.uid()))
}

pub fn build_holder(observed: &ObservedDataVolume, read_only: bool) -> Holder {
    let kind = DataVolume::kind(&()).into();
    let namespace = observed.namespace().into();
    Holder { kind, namespace, name: observed.volume.name_any(), uid: observed.uid().into(), read_only }
}

pub fn is_annotation_true(volume: &DataVolume, annotation: &str) -> bool {
    volume.annotations().get(annotation).is_some_and(|value| value == "true")
}

/// The PVC is created locked and marked as pending population.
pub fn build_pvc(observed: &ObservedDataVolume) -> Result<PersistentVolumeClaim> {
    let volume = &observed.volume;
    let mut storage = volume
        .spec
        .get_storage()
        .with_context(|| format!("spec.storage of DataVolume {} is missing", volume.name_any()))?
        .clone();
    storage.access_modes.get_or_insert(vec![AccessMode::ReadWriteOnce]);
    let mut annotations = volume.annotations().clone();
    annotations.retain(|key, _| !key.starts_with("vm.neon.tech/") && !key.contains("kubernetes.io/"));
    annotations.insert(POPULATION_PENDING_ANNOTATION.into(), observed.uid().into());
    annotations.extend(
        Holders(vec![build_holder(observed, false)])
            .to_annotation()
            .map(|holders_json| (holders::ANNOTATION.into(), holders_json)),
    );
    let metadata = json!({
        "name": volume.name_any(),
        "labels": volume.labels(),
        "annotations": annotations,
        "ownerReferences": [volume.controller_owner_ref(&())],
    });
    Ok(serde_json::from_value(json!({ "metadata": metadata, "spec": storage }))?)
}

pub fn build_importer_pod(observed: &ObservedDataVolume, pvc: &Pvc, server_ip: Option<IpAddr>) -> Result<HelperPod> {
    let (origin, secret) = match &observed.volume.spec.source {
        Source::Blank {} => (Origin::Blank, None),
        Source::Http(http) => {
            (Origin::Http { url: http.url.clone(), checksum: http.checksum.clone() }, http.secret_ref.clone())
        }
        Source::Registry(image) => (Origin::Registry { url: image.url.clone() }, image.secret_ref.clone()),
        Source::Pvc(source) => {
            let ip = server_ip.with_context(|| format!("pod {} has no IP address", format_server_name(observed)))?;
            let address = SocketAddr::new(ip, pod::DISK_PORT);
            (Origin::Peer { uid: observed.uid().into(), address, pvc_name: source.name.clone() }, None)
        }
    };
    let disk = pvc.as_disk(false);
    let should_overwrite = is_annotation_true(&observed.volume, OVERWRITE_ANNOTATION);
    let job_spec = Import {
        origin,
        secret,
        is_block_device: disk.is_block_device,
        capacity_bytes: disk.capacity_bytes,
        overwrite: should_overwrite,
        is_new: disk.content == VolumeContent::New,
        allowed_link_local_addresses: observed.config.allowed_link_local_addresses.clone(),
    };
    let mut helper = build_helper_pod(observed, &format_importer_name(observed), "import")
        .with_job_spec(&job_spec)
        .with_pvc(pod::JOB_DISK_NAME, &disk);
    helper.metadata.owner_references = Some(observed.volume.controller_owner_ref(&()).into_iter().collect());
    if matches!(job_spec.origin, Origin::Http { .. } | Origin::Registry { .. }) {
        configure_download(helper.container_mut(), &observed.config, disk.capacity_bytes);
    }
    mount_volume(&mut helper, import::SCRATCH_DIRECTORY, json!({ "name": "scratch", "emptyDir": {} }))?;
    if let Some(secret_name) = job_spec.secret {
        // Optional, so that the importer starts and reports the missing Secret.
        let keys = [import::USERNAME_KEY, import::PASSWORD_KEY, import::CA_CERTIFICATE_KEY, import::DOCKER_CONFIG_KEY];
        let items = keys.map(|key| json!({ "key": key, "path": key }));
        let secret = json!({ "secretName": secret_name, "items": items, "optional": true, "defaultMode": 0o400 });
        mount_volume(
            &mut helper,
            &format!("{}/0", pod::PULL_SECRETS_DIRECTORY),
            json!({ "name": "source-credentials", "secret": secret }),
        )?;
    }
    Ok(if server_ip.is_some() { helper.with_credentials(format_secret_name(observed)) } else { helper })
}

/// Sets the proxy, and the ephemeral storage for the parts of a qcow2 image that cannot be streamed to the PVC.
fn configure_download(container: &mut Container, config: &VirtualMachineConfigSpec, capacity_bytes: u64) {
    container.env.get_or_insert_default().extend(config.proxy.iter().flat_map(Proxy::to_env));
    let allocation_ratio = config.storage_allocation_ratio.unsigned_abs().max(1);
    let request_bytes = capacity_bytes.min(MAX_SCRATCH_REQUEST_BYTES).div_ceil(allocation_ratio.into());
    let limit_bytes = capacity_bytes.saturating_add(capacity_bytes / 2).saturating_add(SCRATCH_MARGIN_BYTES);
    let resources = container.resources.get_or_insert_default();
    for (quantities, bytes) in [(&mut resources.requests, request_bytes), (&mut resources.limits, limit_bytes)] {
        quantities.get_or_insert_default().insert(EPHEMERAL_STORAGE.into(), Quantity::from_bytes(bytes).into());
    }
}

pub fn build_server_pod(observed: &ObservedDataVolume, source_pvc: &Pvc) -> HelperPod {
    let disk = source_pvc.as_disk(true);
    let job_spec = ServeDisk {
        uid: observed.uid().into(),
        pvc_name: source_pvc.name.clone(),
        is_block_device: disk.is_block_device,
        capacity_bytes: disk.capacity_bytes,
        read_only: true,
        format_if_blank: false,
        is_new: false,
        has_disk: disk.content >= VolumeContent::Disk,
        expects_file_system: false,
        cache: pod::CacheMode::None,
        transport: pod::DiskTransport::Nbd,
    };
    let helper = build_helper_pod(observed, &format_server_name(observed), "serve-disk");
    helper.with_job_spec(&job_spec).with_pvc(pod::JOB_DISK_NAME, &disk).with_credentials(format_secret_name(observed))
}

fn build_helper_pod(observed: &ObservedDataVolume, name: &str, subcommand: &str) -> HelperPod {
    let mut helper = HelperPod::new(name, &[(DATA_VOLUME_LABEL, observed.uid())], &[pod::RUNNER_BINARY, subcommand]);
    // With the default CPU request of a helper pod, the copy would get too little CPU time on a loaded node.
    let requests = helper.container_mut().resources.get_or_insert_default().requests.get_or_insert_default();
    requests.insert("cpu".into(), Quantity::from_millis(100).into());
    let attempt = observed.volume.status.as_ref().map_or(0, |status| status.restart_count);
    helper.metadata.annotations = Some(BTreeMap::from([
        (ATTEMPT_ANNOTATION.into(), attempt.to_string()),
        (VOLUME_ANNOTATION.into(), Key::from_metadata(&observed.volume.metadata).to_string()),
    ]));
    helper
}

fn mount_volume(helper: &mut HelperPod, mount_path: &str, volume: Value) -> Result<()> {
    let volume: Volume = serde_json::from_value(volume)?;
    let mount = VolumeMount { name: volume.name.clone(), mount_path: mount_path.into(), ..VolumeMount::default() };
    helper.container_mut().volume_mounts.get_or_insert_default().push(mount);
    helper.spec.volumes.get_or_insert_default().push(volume);
    Ok(())
}
