//! Rejects spec fields that the boot mode does not support. Admission cannot, as the mode depends on the image's
//! content.

use anyhow::{Result, ensure};
use bellows_protocol::agent::SSH_PORT;
use bellows_shared::vm::VirtualMachineSpec;

pub fn check_boot_mode(spec: &VirtualMachineSpec, is_firmware_boot: bool) -> Result<()> {
    let (unsupported_fields, boot_mode) = if is_firmware_boot {
        (spec.list_direct_boot_fields(), "firmware boot, without Bellows's agent")
    } else {
        (spec.list_firmware_boot_fields(), "direct kernel boot")
    };
    ensure!(unsupported_fields.is_empty(), "the root disk uses {boot_mode}; remove {}", unsupported_fields.join(", "));
    let declares_ssh_port =
        spec.guest.ports.iter().any(|port| port.port == i32::from(SSH_PORT) && port.end_port.is_none());
    ensure!(
        is_firmware_boot || !spec.enable_ssh || !declares_ssh_port,
        "spec.guest.ports: port {SSH_PORT} is reserved for the guest's SSH server"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_boot_mode_rejects_the_fields_of_the_other() {
        let spec = serde_json::json!({ "guest": { "command": ["true"], "interfaceModel": "e1000" } });
        let spec = serde_json::from_value(spec).unwrap();
        assert!(check_boot_mode(&spec, true).unwrap_err().to_string().ends_with("remove spec.guest.command"));
        assert!(check_boot_mode(&spec, false).unwrap_err().to_string().ends_with("remove spec.guest.interfaceModel"));
    }
}
