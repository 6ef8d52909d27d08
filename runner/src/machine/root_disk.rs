//! The root disk, whose content determines the boot mode.

use anyhow::{Context, Result};
use bellows_protocol::agent::{NEONVM_INIT, ROOT_DISK_NAME, RootResizePolicy};
use bellows_protocol::switchover::RootDiskContent;
use bellows_protocol::{handover, pod};

use super::boot_mode::check_boot_mode;
use super::builder::MachineBuilder;
use super::disks::resolve_bus;
use super::workload::{self, RootImageResolver};
use crate::images::StopSignal;
use crate::qemu::description::Disk;
use crate::storage::{ephemeral, format, plain_image};

impl MachineBuilder<'_> {
    pub async fn add_root_disk(
        &mut self,
        stop_signal: &StopSignal,
        resolver: &RootImageResolver<'_>,
    ) -> Result<RootDiskContent> {
        let spec = self.run_config.spec.guest.root_disk.as_ref().context("spec.guest.rootDisk is missing")?;
        let (root, disk) = match &spec.image {
            Some(image) => {
                let result = self.prepare_image_root(image, spec.get_size_bytes(), stop_signal, resolver).await;
                result.with_context(|| format!("image {image}"))?
            }
            None => self.prepare_pvc_root().await.context("cannot prepare the PVC of spec.guest.rootDisk")?,
        };
        if root == RootDiskContent::Bootable {
            self.preference = self.run_config.preference;
        }
        self.disks.push(Disk { bus: resolve_bus(spec.bus.or(self.preference.get_disk_bus())), ..disk });
        Ok(root)
    }

    async fn prepare_pvc_root(&mut self) -> Result<(RootDiskContent, Disk)> {
        let (pvc, has_boot_sector) = self.open_pvc(ROOT_DISK_NAME, false, self.receive_command.is_some()).await?;
        let spec = &self.run_config.spec;
        let is_firmware_boot = match self.receive_command {
            Some(receive_command) => receive_command.boot_properties.root == RootDiskContent::Bootable,
            None => {
                !spec.list_firmware_boot_fields().is_empty()
                    || has_boot_sector && spec.list_direct_boot_fields().is_empty()
            }
        };
        check_boot_mode(spec, is_firmware_boot)?;
        // A PVC is usually larger than the image that was imported to it.
        self.setup_command.grow_root = Some(RootResizePolicy::IfPossible);
        let root = if is_firmware_boot { RootDiskContent::Bootable } else { RootDiskContent::FileSystem };
        Ok((root, Disk::new(ROOT_DISK_NAME, pvc.into(), false)))
    }

    async fn prepare_image_root(
        &mut self,
        image_name: &str,
        size_bytes: Option<u64>,
        stop_signal: &StopSignal,
        resolver: &RootImageResolver<'_>,
    ) -> Result<(RootDiskContent, Disk)> {
        let image = self.images.take_image(handover::ROOT_DISK_NAME)?;
        let (root, file) = match image.open_file("/disk.qcow2")? {
            Some(file) => (RootDiskContent::FileSystem, Some(file)),
            None => match image.open_container_disk()? {
                Some(file) => (RootDiskContent::Bootable, Some(file)),
                None => (RootDiskContent::Plain { has_neonvm_init: image.open_file(NEONVM_INIT)?.is_some() }, None),
            },
        };
        check_boot_mode(&self.run_config.spec, root == RootDiskContent::Bootable)?;

        if let Some(file) = file {
            if root == RootDiskContent::Bootable {
                format::check_bootable(&file)?;
            }
            let image_disk = ephemeral::create_image_disk(ROOT_DISK_NAME, file, size_bytes, false).await?;
            self.inherited_descriptors.push(image_disk.descriptor);
            self.setup_command.grow_root = image_disk.is_grown.then_some(RootResizePolicy::Required);
            return Ok((root, image_disk.disk));
        }
        stop_signal.set_image(&image).await?;
        if let Some(disk) = self.create_placeholder_disk(ROOT_DISK_NAME)? {
            return Ok((root, disk));
        }
        let (conversion_result, workload) = tokio::join!(
            plain_image::convert_to_disk(&image, size_bytes.unwrap_or(pod::DEFAULT_DISK_BYTES)),
            workload::resolve_plain_image_workload(
                resolver,
                image_name,
                image.context.clone(),
                &self.setup_command.hostname
            ),
        );
        let (disk, attributes) = conversion_result?;
        self.setup_command.attributes = attributes;
        self.setup_command.workload = workload?;
        Ok((root, disk))
    }
}
