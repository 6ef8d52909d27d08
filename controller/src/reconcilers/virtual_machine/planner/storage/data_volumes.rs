//! Creates a VM's DataVolumes from its templates, and binds their PVCs on a node where the VM can run.

use bellows_shared::config::Workloads;
use bellows_shared::names::{ADOPT_ANNOTATION, KVM_RESOURCE};
use bellows_shared::vm::PvcUse;
use kube::ResourceExt;

use crate::model::{Cause, Reason};
use crate::pods::container::request_devices;
use crate::pods::helper::HelperPod;
use crate::pods::placement::build_node_selector;
use crate::pods::size::{build_resources, compute_initial_size};
use crate::reconcilers::virtual_machine::planner::builder::PlanBuilder;
use crate::reconcilers::virtual_machine::planner::helper_pods::ensure_helper_pod;
use crate::reconcilers::virtual_machine::planner::instancetypes::PreferenceResult;
use crate::reconcilers::virtual_machine::planner::plan::Step;
use crate::reconcilers::virtual_machine::planner::run_config::build_run_config;

#[derive(Default)]
pub struct VolumeBinding {
    /// The binder pod to retain.
    pub binder_pod_name: Option<String>,
    /// Why the binder pod cannot bind the PVCs.
    pub blocking_reason: Option<Cause>,
}

pub fn reconcile_data_volumes(builder: &mut PlanBuilder, preference: &PreferenceResult) -> VolumeBinding {
    if builder.is_deleting() {
        return VolumeBinding::default();
    }
    apply_templates(builder);
    let Some((binder_name, binder_pod)) = build_binder_pod(builder, preference) else {
        return VolumeBinding::default();
    };
    let binder_state = ensure_helper_pod(builder, &binder_name, |_| Ok(binder_pod));
    VolumeBinding {
        binder_pod_name: binder_state.is_retained().then_some(binder_name),
        blocking_reason: binder_state.into_blocking_reason().filter(|cause| cause.reason != Reason::Exited),
    }
}

fn apply_templates(builder: &mut PlanBuilder) {
    for template in &builder.vm.spec.data_volume_templates {
        let volume_name = &template.metadata.name;
        match builder.observed.data_volumes.get(volume_name) {
            None if builder.may_create_object(volume_name) => {
                builder.steps.push(Step::CreateDataVolume(Box::new(template.to_data_volume())));
            }
            // An owned DataVolume is deleted with the VM, so adoption requires an opt-in annotation.
            Some(volume)
                if volume.annotations().get(ADOPT_ANNOTATION).is_some_and(|value| value == "true")
                    && volume.owner_references().is_empty()
                    && volume.metadata.deletion_timestamp.is_none()
                    && volume.spec == template.spec
                    && builder.may_create_object(volume_name) =>
            {
                builder.steps.push(Step::AdoptDataVolume(volume.clone()));
            }
            _ => {}
        }
    }
}

/// Returns the binder pod and its name, if one is needed.
///
/// A `WaitForFirstConsumer` PVC is populated only after it is bound. The binder pod has the VM's scheduling
/// constraints, resources and PVCs, so the scheduler binds all of them on one node that fits the VM.
fn build_binder_pod(builder: &PlanBuilder, preference: &PreferenceResult) -> Option<(String, HelperPod)> {
    let observed = builder.observed;
    let spec = &builder.vm.spec;
    let needs_binding = |pvc_use: &PvcUse| {
        observed.pvcs_awaiting_consumer.contains(pvc_use.pvc_name)
            && observed.pvcs.get(pvc_use.pvc_name).is_some_and(|pvc| pvc.populator_uid.is_some())
    };
    spec.list_pvc_uses().find(needs_binding)?;
    let run_config = build_run_config(builder, preference).ok()?;
    let binder_name = format!("{}-binder-{}", run_config.name, builder.get_generation());
    let mut binder_pod = HelperPod::for_vm(&run_config, &binder_name, &["true"]);
    let pvc_uses = match &builder.status.node {
        Some(node_name) => {
            binder_pod = binder_pod.with_node(node_name);
            Vec::from_iter(spec.list_pvc_uses().filter(needs_binding))
        }
        None => {
            binder_pod.container_mut().resources =
                Some(build_resources(&run_config, compute_initial_size(&run_config)));
            let device_names = spec.guest.host_devices.iter().map(|device| &*device.device_name);
            request_devices(
                binder_pod.container_mut(),
                device_names.chain((!run_config.is_emulated).then_some(KVM_RESOURCE)),
            );
            binder_pod.spec.scheduler_name = spec.scheduler_name.clone();
            let vm_constraints = Workloads {
                node_selector: build_node_selector(&run_config),
                affinity: spec.affinity.as_deref().cloned(),
                tolerations: spec.tolerations.clone(),
                priority_class_name: None,
            };
            let cluster_constraints = observed.config.workloads.clone().unwrap_or_default();
            binder_pod = binder_pod.with_constraints(&vm_constraints).with_constraints(&cluster_constraints);
            spec.list_pvc_uses().collect()
        }
    };
    for pvc_use in pvc_uses {
        binder_pod = binder_pod.with_pvc(pvc_use.disk_name, &observed.pvcs.get(pvc_use.pvc_name)?.as_disk(false));
    }
    Some((binder_name, binder_pod))
}
