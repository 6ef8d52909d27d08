//! A migration's target pod. It has the source's virtual hardware and images, with the VM's current placement and size.

use bellows_shared::config::Workloads;
use bellows_shared::migration::VirtualMachineMigration as Migration;
use bellows_shared::run_config::RunConfig;
use bellows_shared::vm::{MigrationRecord, VirtualMachineSpec};
use k8s_openapi::api::core::v1::Affinity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::Resource;

use crate::model::devices::list_attached_devices;
use crate::model::{Cause, RunnerPod};
use crate::pods::placement::{build_cpu_constraints, build_node_name_constraint};
use crate::pods::runner::{MigrationTarget, NewPod};
use crate::pods::size::{compute_pod_size, preserve_qos_class};
use crate::reconcilers::virtual_machine::planner::builder::PlanBuilder;
use crate::reconcilers::virtual_machine::planner::network;
use crate::reconcilers::virtual_machine::planner::plan::Step;

pub fn build_owner_reference(migration: &Migration) -> OwnerReference {
    migration.owner_ref(&()).expect("a stored object has a name and a UID")
}

/// Whether autoscaling requested the migration, because the source node has insufficient resources.
pub fn is_scale_up(record: &MigrationRecord) -> bool {
    record.name == Migration::format_scale_up_name(&record.source_pod_name)
}

/// Does nothing until the runner of `source_pod` has sent a state report.
pub fn create_target_pod(
    builder: &mut PlanBuilder,
    migration: &Migration,
    record: &MigrationRecord,
    source_pod: &RunnerPod,
) -> Result<(), Cause> {
    let observed = builder.observed;
    let vm = builder.vm;
    let (Some(report), Some(source_config)) = (observed.connection.get_report(), &source_pod.run_config) else {
        return Ok(());
    };
    let devices = list_attached_devices(&report.state);
    let spec = VirtualMachineSpec {
        instancetype: vm.spec.instancetype.clone(),
        ..source_config.spec.clone().with_placement_of(&vm.spec)
    };
    let mut run_config = RunConfig { spec, is_migration_target: true, ..RunConfig::clone(source_config) };
    run_config.pvcs.retain(|disk_name, _| source_pod.devices.volumes.iter().all(|volume| volume.name != *disk_name));
    for volume in &devices.volumes {
        run_config.pvcs.insert(volume.name.clone(), observed.get_pvc(&volume.pvc_name)?.as_disk(volume.read_only));
    }

    let migration_constraints = Workloads {
        node_selector: migration.spec.node_selector.clone(),
        affinity: Some(Affinity { node_affinity: migration.spec.node_affinity.clone(), ..Affinity::default() }),
        ..Workloads::default()
    };
    let excluded_node = source_pod.node_name.as_ref().filter(|_| migration.spec.prevent_migration_to_same_host);
    let mut constraints = vec![migration_constraints, build_cpu_constraints(&report.state)];
    constraints.extend(excluded_node.map(|node| build_node_name_constraint("NotIn", node)));
    let migration_target = MigrationTarget {
        migration: build_owner_reference(migration),
        source_pod_name: source_pod.name.clone(),
        constraints,
        uses_post_copy: record.post_copy,
        size: builder.status.autoscaling.as_ref().filter(|_| is_scale_up(record)).map(|desired| {
            let size = compute_pod_size(source_config, vm.spec.overcommit, desired.cpus, desired.cpus, desired.memory);
            preserve_qos_class(source_config, source_pod.qos_class.as_deref(), size.compute_max(source_pod.size))
        }),
    };
    // Include the networks that could not be hotplugged into the source pod.
    let desired_networks = if builder.is_rollout_staged() {
        Vec::new()
    } else {
        network::list_desired_networks(vm, source_pod.find_overlay_network())
    };
    let networks = network::build_networks_annotation(vm, desired_networks.iter().chain(&devices.networks));
    builder.steps.push(Step::CreatePod(Box::new(NewPod {
        name: record.target_pod_name.clone(),
        attempt: 1,
        run_config,
        devices,
        networks_annotation: networks,
        migration_target: Some(migration_target),
    })));
    Ok(())
}
