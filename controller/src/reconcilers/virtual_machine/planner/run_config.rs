//! Builds the configuration that a new run would start with.

use bellows_shared::defaults::apply_defaults;
use bellows_shared::run_config::RunConfig;
use bellows_shared::validation;
use kube::ResourceExt;

use super::builder::PlanBuilder;
use super::instancetypes::PreferenceResult;
use crate::model::{Cause, Reason};
use crate::pods::size::build_pod_sizing;

/// Returns the configuration without its PVCs. Validates the spec, which may have been stored without admission.
pub fn build_run_config(builder: &PlanBuilder, preference: &PreferenceResult) -> Result<RunConfig, Cause> {
    let to_cause = |error: &dyn ToString| Cause::new(Reason::InvalidSpec, error.to_string());
    let vm = builder.vm;
    let cluster_config = &builder.observed.config;
    let preference = preference.clone()?;
    let spec = apply_defaults(&vm.spec);
    validation::validate_stored_spec(&vm.name_any(), &spec).map_err(|errors| to_cause(&errors))?;
    let base_run_config =
        RunConfig::new(&vm.namespace().unwrap_or_default(), &vm.name_any(), &vm.uid().unwrap_or_default(), spec)
            .map_err(|error| to_cause(&error))?;

    let firmware_uuid = match base_run_config.spec.guest.firmware.as_ref().and_then(|firmware| firmware.uuid.as_ref()) {
        Some(uuid) => uuid.parse().map_err(|error| to_cause(&format!("spec.guest.firmware.uuid {uuid:?}: {error}")))?,
        None => base_run_config.firmware_uuid,
    };
    let is_resizable = builder.observed.are_pods_resizable && !base_run_config.spec.guest.has_dedicated_cpus();
    Ok(RunConfig {
        is_emulated: cluster_config.is_emulated(&base_run_config.spec),
        firmware_uuid,
        pod_sizing: build_pod_sizing(cluster_config, is_resizable, &base_run_config.spec, &base_run_config.size),
        hardware: cluster_config.resolve_hardware(&base_run_config.spec),
        preference,
        allowed_link_local_addresses: cluster_config.allowed_link_local_addresses.clone(),
        cached_root_image: builder.status.root_image.clone(),
        ..base_run_config
    })
}
