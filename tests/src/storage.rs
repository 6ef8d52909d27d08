//! Real `local` volumes: directories and loop devices under `/shared`.

use std::path::PathBuf;
use std::sync::OnceLock;

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::api::PostParams;
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

use crate::cluster::{NODES, run_kubectl_blocking, run_on_node, run_xtask};
use crate::environment::{get_env_var, has_vm_nodes};
use crate::{Output, Sandbox, wait_for_object};

/// The directory on each node that has one symlink per Block volume, to the node's loop device.
const DEVICE_LINK_DIRECTORY: &str = "/var/lib/test-volumes";

/// The parameters of a volume to create.
#[derive(Clone, Copy)]
pub struct VolumeSpec {
    capacity_mib: u64,
    is_block: bool,
    node: Option<&'static str>,
    has_late_binding: bool,
    has_deferred_provisioning: bool,
    backing_store: BackingStore,
    sector_size_bytes: u32,
}

#[derive(Clone, Copy, PartialEq)]
enum BackingStore {
    /// A directory, or a loop device's file, on the nodes' shared file system.
    Shared,
    /// A directory on an NFS export with `root_squash`, which only VM nodes have.
    SquashedNfs,
    /// An ext4 file system of the volume's size.
    Ext4,
    /// A larger ext4 file system with the given free space, in MiB.
    NearlyFullExt4(u64),
    /// A loop device's file on ramfs, which has no `fallocate`.
    Ramfs,
}

impl VolumeSpec {
    /// A ReadWriteMany directory that both nodes mount. Its size is not enforced.
    pub fn new_filesystem(capacity_mib: u64) -> Self {
        Self {
            capacity_mib,
            is_block: false,
            node: None,
            has_late_binding: false,
            has_deferred_provisioning: false,
            backing_store: BackingStore::Shared,
            sector_size_bytes: 512,
        }
    }

    /// An ext4 file system of `capacity_mib` on one node, with 5% reserved for root, as a CSI driver may create.
    pub fn new_ext4(capacity_mib: u64) -> Self {
        Self { backing_store: BackingStore::Ext4, ..Self::new_filesystem(capacity_mib).with_node(NODES[0]) }
    }

    /// Like [`Self::new_filesystem`], on NFS with `root_squash`. Requires VM nodes.
    pub fn new_root_squashed(capacity_mib: u64) -> Self {
        Self { backing_store: BackingStore::SquashedNfs, ..Self::new_filesystem(capacity_mib) }
    }

    /// A device on one node that supports neither discard nor `REQ_OP_WRITE_ZEROES`.
    pub fn new_block_without_discard(capacity_mib: u64) -> Self {
        Self { backing_store: BackingStore::Ramfs, ..Self::new_block(capacity_mib).with_node(NODES[0]) }
    }

    /// Defers the creation of the PersistentVolume to [`Volume::provision_for_pvc`].
    pub fn with_deferred_provisioning(self) -> Self {
        Self { has_deferred_provisioning: true, ..self }
    }

    /// A zero-filled ReadWriteMany block device that both nodes attach.
    pub fn new_block(capacity_mib: u64) -> Self {
        Self { is_block: true, ..Self::new_filesystem(capacity_mib) }
    }

    /// Sets the logical sector size of a block device.
    pub fn with_sector_size(self, sector_size_bytes: u32) -> Self {
        Self { sector_size_bytes, ..self }
    }

    /// Restricts the volume to `node`, which makes it ReadWriteOnce.
    pub fn with_node(self, node: &'static str) -> Self {
        Self { node: Some(node), ..self }
    }

    /// Uses a StorageClass with the binding mode `WaitForFirstConsumer`.
    pub fn with_late_binding(self) -> Self {
        Self { has_late_binding: true, ..self }
    }

    /// Uses a file system on one node with only `free_mib` free, until [`Volume::restore_free_space`].
    pub fn with_free_space(self, free_mib: u64) -> Self {
        Self { backing_store: BackingStore::NearlyFullExt4(free_mib), ..self.with_node(self.node.unwrap_or(NODES[0])) }
    }

    /// Creates a volume, and the PVC `pvc_name` for it.
    pub async fn create_pvc(self, sandbox: &Sandbox, pvc_name: &str) -> Volume {
        let volume = self.create_volume(sandbox).await;
        volume.create_pvc(sandbox, pvc_name).await;
        volume
    }

    /// Creates an unbound volume with its own StorageClass.
    pub async fn create_volume(self, sandbox: &Sandbox) -> Volume {
        let volume = self.create_volume_in_class(sandbox, None).await;
        let storage_class = json!({
            "metadata": { "name": volume.storage_class },
            "provisioner": "kubernetes.io/no-provisioner",
            "volumeBindingMode": if self.has_late_binding { "WaitForFirstConsumer" } else { "Immediate" },
        });
        let storage_class: StorageClass = serde_json::from_value(storage_class).unwrap();
        Api::all(sandbox.client.clone()).create(&PostParams::default(), &storage_class).await.unwrap();
        volume
    }

    /// Creates an unbound volume in the StorageClass of `other_volume`.
    pub async fn create_volume_in_class_of(self, sandbox: &Sandbox, other_volume: &Volume) -> Volume {
        self.create_volume_in_class(sandbox, Some(other_volume.storage_class.clone())).await
    }

    async fn create_volume_in_class(self, sandbox: &Sandbox, storage_class: Option<String>) -> Volume {
        let name = format!("{}-{:06x}", sandbox.name, fastrand::u32(..1 << 24));
        let volume = Volume {
            storage_class: storage_class.unwrap_or_else(|| name.clone()),
            name,
            spec: self,
            provisioned_name: OnceLock::new(),
        };
        let script = format!("set -e; mkdir {0}; cd {0}; {1}", volume.get_directory(), self.build_setup_script());
        run_xtask(&["node", "exec", volume.get_node(), "--", "sh", "-c", &script]).await.unwrap_stdout();
        let nodes = self.list_nodes();
        if self.is_block {
            // Container nodes share a kernel, so `--nooverlap` gives them one loop device. VM nodes get one each.
            let attach_script = format!(
                "set -e; mkdir -p {DEVICE_LINK_DIRECTORY}; ln -s $(losetup --find --nooverlap --show \
                 --sector-size {} {} {}/backing) {DEVICE_LINK_DIRECTORY}/{}",
                self.sector_size_bytes,
                if has_vm_nodes() { "--direct-io=on" } else { "" },
                volume.get_directory(),
                volume.name
            );
            nodes.iter().for_each(|node| drop(run_on_node(node, &attach_script).unwrap_stdout()));
        }

        if !self.has_deferred_provisioning {
            volume.create_persistent_volume(sandbox, &volume.name, Value::Null).await;
        }
        volume
    }

    fn list_nodes(self) -> Vec<&'static str> {
        self.node.map_or(NODES.to_vec(), |node| vec![node])
    }

    /// A device is referenced by a symlink, so that a pod that starts after cleanup cannot open another test's reused
    /// loop device.
    fn get_relative_path(self) -> &'static str {
        if self.is_block { "device" } else { "mount/files" }
    }

    fn build_setup_script(self) -> String {
        let size_mib = self.capacity_mib;
        let create_device_script =
            format!("truncate -s {size_mib}M backing; ln -s {DEVICE_LINK_DIRECTORY}/$(basename $PWD) device");
        let build_ext4_script = |size_mib: u64, reserved_percent: u8| {
            format!(
                "truncate -s {size_mib}M backing; mkfs.ext4 -q -m {reserved_percent} -b 4096 backing
                mkdir mount; mount -o loop backing mount; mkdir mount/files"
            )
        };
        match self.backing_store {
            BackingStore::Shared if self.is_block => create_device_script,
            BackingStore::Shared | BackingStore::SquashedNfs => "mkdir -p mount/files".into(),
            BackingStore::Ext4 => build_ext4_script(size_mib, 5),
            BackingStore::NearlyFullExt4(free_mib) => {
                format!("{}; {}", build_ext4_script(size_mib * 2 + 32, 0), build_filler_command("mount", free_mib))
            }
            BackingStore::Ramfs => {
                format!("mkdir mount; mount -t ramfs ramfs mount; ln -s mount/backing backing; {create_device_script}")
            }
        }
    }
}

fn build_filler_command(mount_point: &str, free_mib: u64) -> String {
    format!("fallocate -l $(($(stat -f -c %a {mount_point}) * 4 - {free_mib} * 1024))K {mount_point}/filler")
}

/// The PersistentVolume, its StorageClass and its content are deleted on drop.
pub struct Volume {
    /// The name of the PersistentVolume.
    pub name: String,
    storage_class: String,
    spec: VolumeSpec,
    /// The name of the PersistentVolume that [`Self::provision_for_pvc`] created, if any.
    provisioned_name: OnceLock<String>,
}

impl Volume {
    /// Builds a PVC spec, also valid as a DataVolume's `storage`, that binds to this volume.
    pub fn build_pvc_spec(&self) -> Value {
        json!({
            "storageClassName": self.storage_class,
            "accessModes": [if self.spec.node.is_some() { "ReadWriteOnce" } else { "ReadWriteMany" }],
            "volumeMode": if self.spec.is_block { "Block" } else { "Filesystem" },
            "resources": { "requests": { "storage": format!("{}Mi", self.spec.capacity_mib) } },
        })
    }

    pub async fn create_pvc(&self, sandbox: &Sandbox, pvc_name: &str) -> PersistentVolumeClaim {
        sandbox.create_object(json!({ "metadata": { "name": pvc_name }, "spec": self.build_pvc_spec() })).await
    }

    /// Creates the PersistentVolume for a PVC, named and bound as a dynamic provisioner does it.
    pub async fn provision_for_pvc(&self, sandbox: &Sandbox, pvc_name: &str) {
        let pvc = wait_for_object(&sandbox.get_api::<PersistentVolumeClaim>(), pvc_name, "created", |_| true).await;
        let volume_name = self.provisioned_name.get_or_init(|| format!("pvc-{}", pvc.uid().unwrap()));
        let pvc_reference = json!({ "namespace": sandbox.name, "name": pvc_name, "uid": pvc.uid() });
        self.create_persistent_volume(sandbox, volume_name, pvc_reference).await;
    }

    async fn create_persistent_volume(&self, sandbox: &Sandbox, volume_name: &str, pvc_reference: Value) {
        let node_requirement =
            json!({ "key": "kubernetes.io/hostname", "operator": "In", "values": self.spec.list_nodes() });
        let pvc_spec = self.build_pvc_spec();
        let spec = json!({
            "claimRef": pvc_reference,
            "storageClassName": self.storage_class,
            "capacity": pvc_spec["resources"]["requests"],
            "accessModes": pvc_spec["accessModes"],
            "volumeMode": pvc_spec["volumeMode"],
            "local": { "path": format!("{}/{}", self.get_directory(), self.spec.get_relative_path()) },
            "nodeAffinity": { "required": { "nodeSelectorTerms": [{ "matchExpressions": [node_requirement] }] } },
        });
        let persistent_volume = json!({ "metadata": { "name": volume_name }, "spec": spec });
        let persistent_volume: PersistentVolume = serde_json::from_value(persistent_volume).unwrap();
        Api::all(sandbox.client.clone()).create(&PostParams::default(), &persistent_volume).await.unwrap();
    }

    /// Returns the volume's directory or device on the host. An ext4 volume is visible only to [`Self::run_script`].
    pub fn get_path(&self) -> PathBuf {
        if self.spec.is_block && !has_vm_nodes() {
            return run_on_node(self.get_node(), &format!("readlink {DEVICE_LINK_DIRECTORY}/{}", self.name))
                .unwrap_stdout()
                .into();
        }
        self.get_host_path(if self.spec.is_block { "backing" } else { self.spec.get_relative_path() })
    }

    fn get_host_path(&self, relative_path: &str) -> PathBuf {
        [&get_env_var("BELLOWS_SHARED"), &self.get_shared_subdirectory(), relative_path].iter().collect()
    }

    /// Makes every write to a Block volume fail with `EIO`, by making its backing file immutable.
    pub fn set_write_error_injection(&self, is_enabled: bool) {
        let script = format!("chattr {}i {}/backing", if is_enabled { '+' } else { '-' }, self.get_directory());
        run_on_node("control-plane", &script).unwrap_stdout();
    }

    /// Returns the host path of the guest's disk: `disk.img`, or the block device.
    pub fn get_disk_path(&self) -> PathBuf {
        if self.spec.is_block { self.get_path() } else { self.get_path().join("disk.img") }
    }

    /// Runs `script` on the volume's node, in the volume's directory or in the directory of the symlink `device`.
    pub async fn run_script(&self, script: &str) -> Output {
        let subdirectory = if self.spec.is_block { "" } else { self.spec.get_relative_path() };
        let script = format!("cd {}/{subdirectory} || exit; {script}", self.get_directory());
        run_xtask(&["node", "exec", self.get_node(), "--", "sh", "-c", &script]).await
    }

    /// Fills a [`VolumeSpec::new_ext4`] volume, leaving `free_mib` free until [`Self::restore_free_space`].
    pub async fn limit_free_space(&self, free_mib: u64) {
        self.run_script(&build_filler_command("..", free_mib)).await.unwrap_stdout();
    }

    pub async fn restore_free_space(&self) {
        self.run_script("rm ../filler").await.unwrap_stdout();
    }

    fn get_node(&self) -> &'static str {
        self.spec.node.unwrap_or(NODES[0])
    }

    fn get_directory(&self) -> String {
        format!("/shared/{}", self.get_shared_subdirectory())
    }

    fn get_shared_subdirectory(&self) -> String {
        let parent_directory = if self.spec.backing_store == BackingStore::SquashedNfs { "squashed/" } else { "" };
        format!("{parent_directory}{}", self.name)
    }
}

impl Drop for Volume {
    fn drop(&mut self) {
        run_kubectl_blocking(&[
            "delete",
            "persistentvolume,storageclass",
            &self.name,
            "--wait=false",
            "--ignore-not-found",
        ]);
        if let Some(volume_name) = self.provisioned_name.get() {
            run_kubectl_blocking(&["delete", "persistentvolume", volume_name, "--wait=false", "--ignore-not-found"]);
        }
        if self.spec.is_block && self.spec.backing_store == BackingStore::Shared {
            self.set_write_error_injection(false);
        }
        // A loop device that a pod still has open is detached once it is closed.
        let (directory, link_path) = (self.get_directory(), format!("{DEVICE_LINK_DIRECTORY}/{}", self.name));
        let detach_script = format!("rm -f {link_path}; losetup -nO NAME -j {directory}/backing | xargs -r losetup -d");
        self.spec
            .list_nodes()
            .iter()
            .filter(|_| self.spec.is_block)
            .for_each(|node| drop(run_on_node(node, &detach_script)));
        run_on_node(
            self.get_node(),
            &format!("mountpoint -q {directory}/mount && umount -l {directory}/mount; rm -rf {directory}"),
        );
    }
}
