//! An additional NIC, backed by a tap device on one of the pod's network interfaces.

use anyhow::{Context, Result};
use bellows_protocol::network::Network;
use bellows_protocol::qmp::Client;
use serde_json::{Value, json};

use super::device::{Device, QmpCommand};
use super::inventory::Hotplug;
use crate::network::{extra, tap};
use crate::qemu;
use crate::qemu::devices::{PCI_BUS, build_nic_arguments, count_network_queues};

impl Device for Network {
    async fn open_backend(&self, hotplug: &Hotplug, _: &Client, device_id: &str) -> Result<QmpCommand> {
        let vm = &hotplug.vm;
        let queue_count = count_network_queues(&self.driver, vm.get_max_cpu_count());
        let uses_vhost = tap::uses_vhost(&self.driver, vm.is_emulated());
        if uses_vhost {
            qemu::chown_to_qemu(tap::VHOST_NET_PATH)?;
        }
        if !hotplug.lock_resources().interfaces.contains_key(device_id) {
            let interface = extra::attach_interface(self, queue_count).await?;
            vm.update_state(|state| {
                for entry in state.networks.iter_mut().filter(|entry| entry.device.name == self.name) {
                    entry.is_provided_by_pod = interface.is_address_from_pod;
                    entry.address = interface.address;
                }
            });
            hotplug.lock_resources().interfaces.insert(device_id.into(), interface);
        }
        let tap_name = &hotplug.lock_resources().interfaces[device_id].tap_name;
        let netdev_arguments = json!({
            "type": "tap", "id": device_id, "ifname": tap_name, "script": "no", "downscript": "no",
            "queues": queue_count, "vhost": uses_vhost,
        });
        Ok(("netdev_add", netdev_arguments))
    }

    fn build_device_arguments(&self, hotplug: &Hotplug, device_id: &str, slot: u8) -> Value {
        let mut arguments = build_nic_arguments(&self.driver, device_id, &self.mac, hotplug.vm.get_max_cpu_count());
        arguments["id"] = json!(device_id);
        arguments["bus"] = json!(PCI_BUS);
        arguments["addr"] = json!(format!("{:#x}", slot + 1));
        arguments
    }

    async fn configure_in_guest(&self, hotplug: &Hotplug, device_id: &str, agent: &Client) -> Result<()> {
        let command =
            hotplug.lock_resources().interfaces.get(device_id).map(|interface| interface.to_configure_command());
        agent.execute(&command.with_context(|| format!("device {device_id} has no tap device in the pod"))?).await?;
        Ok(())
    }

    /// The guest's kernel releases the NIC when it is ejected, so this only checks that the guest is responsive.
    async fn release_in_guest(&self, hotplug: &Hotplug, _: &Client, _: &str) -> Result<()> {
        hotplug.get_bellows_agent().map(drop)
    }

    fn build_backend_removal(device_id: &str) -> QmpCommand {
        ("netdev_del", json!({ "id": device_id }))
    }

    async fn close_backend(&self, hotplug: &Hotplug, _: &Client, device_id: &str) -> Result<()> {
        let interface_index =
            hotplug.lock_resources().interfaces.get(device_id).map(|interface| interface.interface_index);
        let Some(interface_index) = interface_index else { return Ok(()) };
        extra::detach_interface(interface_index).await?;
        hotplug.lock_resources().interfaces.remove(device_id);
        Ok(())
    }
}
