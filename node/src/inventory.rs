//! The devices of one extended resource on this node, and their allocation to containers.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use bellows_protocol::node_agent::SOCKET_DIRECTORY;

use crate::{agent, api};

/// The capacity of a shared resource. It only has to exceed the maximum number of pods on a node.
pub const SHARED_DEVICE_COUNT: usize = 1000;

#[derive(Clone, Debug, PartialEq)]
pub enum Inventory {
    /// A device file that up to `device_count` containers open. Each container gets the variables in `env`.
    Shared { path: &'static str, device_count: usize, env: BTreeMap<String, String> },
    /// The sockets of the node agent, one for each container.
    AgentSockets,
    /// VFIO devices, each allocated to one container. `host_root` is the prefix of their paths on the node.
    Exclusive { devices: Vec<HostDevice>, host_root: String },
}

#[derive(Clone, Debug, PartialEq)]
pub struct HostDevice {
    /// A PCI address, or a mediated device's UUID.
    pub id: String,
    pub iommu_group: u32,
    pub numa_node: Option<u32>,
    /// The environment variable in which the runner receives `id`.
    pub env_name: String,
}

impl Inventory {
    pub fn list_devices(&self) -> Vec<api::Device> {
        let build_device = |id, numa_node: Option<u32>| {
            let topology = numa_node.map(|id| api::TopologyInfo { nodes: vec![api::NumaNode { id: id.into() }] });
            api::Device { id, health: "Healthy".into(), topology }
        };
        let list_numbered_devices =
            |device_count: usize| (0..device_count).map(|index| build_device(index.to_string(), None)).collect();
        match self {
            Self::Shared { device_count, .. } => list_numbered_devices(*device_count),
            Self::AgentSockets => list_numbered_devices(SHARED_DEVICE_COUNT),
            Self::Exclusive { devices, .. } => {
                devices.iter().map(|device| build_device(device.id.clone(), device.numa_node)).collect()
            }
        }
    }

    pub fn allocate_devices(&self, device_ids: &[String]) -> Result<api::ContainerAllocateResponse> {
        let (devices, host_root) = match self {
            Self::Shared { path, env, .. } => {
                let devices = vec![build_device_spec("", path)];
                return Ok(api::ContainerAllocateResponse { envs: env.clone(), devices, ..Default::default() });
            }
            Self::AgentSockets => {
                let mount = api::Mount {
                    container_path: SOCKET_DIRECTORY.into(),
                    host_path: agent::format_socket_directory(device_ids.first().context("device_ids is empty")?),
                    read_only: true,
                };
                return Ok(api::ContainerAllocateResponse { mounts: vec![mount], ..Default::default() });
            }
            Self::Exclusive { devices, host_root } => (devices, host_root),
        };
        let mut device_specs = vec![build_device_spec(host_root, "/dev/vfio/vfio")];
        let mut ids_by_env_name = BTreeMap::<_, Vec<_>>::new();
        for device_id in device_ids {
            let device = devices.iter().find(|device| device.id == *device_id);
            let device = device.with_context(|| format!("device {device_id} is no longer advertised"))?;
            device_specs.push(build_device_spec(host_root, &format!("/dev/vfio/{}", device.iommu_group)));
            ids_by_env_name.entry(device.env_name.clone()).or_default().push(device_id.as_str());
        }
        let envs = ids_by_env_name.into_iter().map(|(env_name, device_ids)| (env_name, device_ids.join(","))).collect();
        Ok(api::ContainerAllocateResponse { envs, mounts: Vec::new(), devices: device_specs })
    }
}

fn build_device_spec(host_root: &str, path: &str) -> api::DeviceSpec {
    api::DeviceSpec { container_path: path.into(), host_path: format!("{host_root}{path}"), permissions: "rw".into() }
}
