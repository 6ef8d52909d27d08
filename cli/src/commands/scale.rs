//! `scale`: changes the CPUs, memory or instance type of VMs.

use anyhow::{Result, bail, ensure};
use bellows_shared::names::FORCE_SHRINK_ANNOTATION;
use bellows_shared::size::{ByteSize, MilliCpu};
use bellows_shared::vm::{DEFAULT_MEMORY_SLOT_SIZE, VirtualMachineSpec, VirtualMachineStatus, condition};
use serde_json::{Value, json};

use crate::change::{Change, Targets};
use crate::cluster::Cluster;
use crate::progress::format_progress;
use crate::sizes;
use crate::wait::WaitState;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("size").required(true).multiple(true))]
// A resize takes seconds, unless it waits for node capacity, which may never become available.
#[command(mut_arg("timeout", |timeout| timeout.default_value("1m")))]
pub struct Scale {
    #[command(flatten)]
    targets: Targets,
    /// The CPUs to use, such as 2 or 0.5
    #[arg(long, group = "size", value_parser = sizes::parse_cpus)]
    cpus: Option<MilliCpu>,
    /// The memory to use, such as 2Gi
    #[arg(long, group = "size", value_parser = sizes::parse_memory)]
    memory: Option<ByteSize>,
    /// The new instance type, for a VM that uses one
    #[arg(long, group = "size", conflicts_with_all = ["cpus", "memory"])]
    instancetype: Option<String>,
    /// Shrinks memory even below what the guest reports that it needs, which may kill its processes
    #[arg(long)]
    force: bool,
}

impl Scale {
    pub async fn run_command(&self, cluster: &Cluster) -> Result<i32> {
        let scale_vm = async |change: &mut Change| {
            ensure!(
                self.instancetype.is_some()
                    || (change.vm.spec.autoscaling.is_none() && change.get_status().autoscaling.is_none()),
                "the VM is autoscaled; `kubectl vm autoscale --disable` returns it to manual scaling"
            );
            change.patch_spec(self.build_spec_patch(&change.vm.spec)?).await?;
            if self.force {
                change.set_force_annotation(FORCE_SHRINK_ANNOTATION, "memory").await?;
            }
            if change.get_status().pod_name.is_none() {
                change.print_note("the VM is not running, and will start at this size");
            }
            if change.get_status().is_condition_true(condition::HIBERNATED) {
                change.print_note("the VM is hibernated, and is resized when it wakes");
            }
            change.wait_until(|vm, status| check_resize(vm.metadata.generation, status)).await?;
            Ok("scaled".into())
        };
        self.targets.apply_to_selected_vms(cluster, scale_vm).await
    }

    fn build_spec_patch(&self, spec: &VirtualMachineSpec) -> Result<Value> {
        match (&self.instancetype, &spec.instancetype) {
            (Some(instancetype_name), Some(_)) => return Ok(json!({ "instancetype": { "name": instancetype_name } })),
            (Some(instancetype_name), None) => {
                bail!("the VM has no instance type to replace with {instancetype_name}; use --cpus and --memory")
            }
            (None, Some(current_instancetype)) => {
                bail!("the VM's size comes from the instance type {}; use --instancetype", current_instancetype.name)
            }
            (None, None) => {}
        }
        let size = spec.guest.resolve_size()?;
        let mut guest_patch = json!({});
        if let Some(cpus) = self.cpus {
            let is_in_bounds = (size.cpus.min..=size.cpus.max).contains(&cpus);
            ensure!(
                is_in_bounds,
                "--cpus {cpus} is outside {}; change spec.guest.cpus and restart",
                sizes::format_bounds(size.cpus)
            );
            guest_patch["cpus"]["use"] = sizes::to_cpu_json(cpus);
        }
        if let Some(memory) = self.memory {
            let is_in_bounds = (size.memory.min..=size.memory.max).contains(&memory);
            let bounds = sizes::format_bounds(size.memory);
            ensure!(is_in_bounds, "--memory {memory} is outside {bounds}; change spec.guest.memorySlots and restart");
            let slot_size = ByteSize::try_from(spec.guest.memory_slot_size.unwrap_or(DEFAULT_MEMORY_SLOT_SIZE))?;
            let slot_count = memory.0 / slot_size.0;
            let (lower_size, upper_size) =
                (ByteSize(slot_count * slot_size.0), ByteSize((slot_count + 1) * slot_size.0));
            ensure!(
                lower_size == memory,
                "--memory {memory} is not a multiple of the slot size {slot_size}; use {lower_size} or {upper_size}"
            );
            guest_patch["memorySlots"]["use"] = slot_count.into();
        }
        Ok(json!({ "guest": guest_patch }))
    }
}

fn check_resize(generation: Option<i64>, status: &VirtualMachineStatus) -> Result<WaitState> {
    let resized_condition = status
        .find_condition(condition::RESIZED)
        .filter(|resized_condition| resized_condition.observed_generation >= generation);
    match resized_condition {
        _ if status.pod_name.is_none() => Ok(WaitState::Done),
        Some(resized_condition) if resized_condition.status == "True" || resized_condition.reason == "Hibernated" => {
            Ok(WaitState::Done)
        }
        Some(resized_condition) if matches!(&*resized_condition.reason, "RestartRequired" | "Paused") => {
            bail!("the spec was updated, but the guest was not resized: {}", resized_condition.message)
        }
        Some(resized_condition) if !resized_condition.message.is_empty() => {
            Ok(WaitState::Waiting(format!("{}: {}", resized_condition.reason, resized_condition.message)))
        }
        Some(resized_condition) => Ok(WaitState::Waiting(resized_condition.reason.clone())),
        None => Ok(WaitState::Waiting(format_progress(status))),
    }
}
