//! The files and disks of a direct kernel boot or a firmware boot.

use std::fs::File;

use anyhow::{Context, Result};
use bellows_protocol::switchover::RootDiskContent;
use bellows_protocol::{agent, handover};

use super::builder::{MachineBuilder, SWAP_DISK_SERIAL};
use super::disks::parse_disk_size;
use crate::network::ssh;
use crate::qemu::description::{Disk, Efi, KERNEL_PATH, Loader, TOOLS_DISK_PATH};
use crate::storage::{ephemeral, neonvm_runtime};

impl MachineBuilder<'_> {
    pub async fn prepare_kernel_boot(&mut self, root: RootDiskContent) -> Result<Loader> {
        let guest = &self.run_config.spec.guest;
        if root != (RootDiskContent::Plain { has_neonvm_init: false }) {
            // The runtime disk must be the second disk, `/dev/vdb`. Only the guest can detect if the image needs it.
            let disk = match self.create_iso_placeholder(neonvm_runtime::RUNTIME_DISK_SERIAL)? {
                Some(disk) => disk,
                None => neonvm_runtime::create_disk(&self.setup_command).await?,
            };
            self.disks.push(disk);
        }
        self.disks.push(Disk::from_raw_file(agent::TOOLS_DISK_SERIAL, TOOLS_DISK_PATH, true));
        if let Some(swap) = guest.get_swap() {
            self.disks.push(ephemeral::create_blank_disk(SWAP_DISK_SERIAL, parse_disk_size(swap.size)?)?);
        }
        let kernel_path = match &guest.kernel_image {
            Some(image_name) => {
                let kernel_file = self.images.take_image(handover::KERNEL_IMAGE_NAME)?.open_file("/vmlinuz")?;
                ephemeral::copy_file(
                    "vmlinuz",
                    kernel_file.with_context(|| format!("image {image_name} has no /vmlinuz"))?,
                )?
            }
            None => KERNEL_PATH.into(),
        };
        Ok(Loader::Kernel {
            image: kernel_path,
            movable_ratio: guest.memhp_auto_movable_ratio.clone(),
            append: guest.append_kernel_cmdline.clone(),
        })
    }

    pub fn prepare_firmware_boot(&self) -> Result<Loader> {
        if self.run_config.spec.enable_ssh {
            ssh::write_client_config(22)?;
        }
        let guest = &self.run_config.spec.guest;
        let has_bootloader = guest.firmware.as_ref().is_some_and(|firmware| firmware.bootloader.is_some());
        let efi = if has_bootloader { guest.get_efi().cloned() } else { self.preference.get_efi() };
        Ok(Loader::Firmware {
            efi: efi.map(|efi| create_efi(efi.secure_boot == Some(true))).transpose()?,
            tablet: guest.autoattach_input_device.or(self.preference.get_autoattach_input_device()) == Some(true),
        })
    }
}

fn create_efi(secure_boot: bool) -> Result<Efi> {
    let template_file = File::open(Efi::get_variables_template_path(secure_boot))?;
    Ok(Efi { variables: ephemeral::copy_file("efi-variables", template_file)?, secure_boot })
}
