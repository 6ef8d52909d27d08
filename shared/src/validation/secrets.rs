//! The Secrets that a VM or a DataVolume references.

use super::field::Field;
use super::syntax;
use crate::names::{RUNNER_SECRET_PREFIX, SSH_SECRET_PREFIX};
use crate::v1::data_volume::{DataVolumeSpec, Source};
use crate::v1::vm::VirtualMachineSpec;

pub fn check_secrets(field: Field, spec: &VirtualMachineSpec) {
    visit_secrets(field, spec, check_secret_name);
}

pub fn check_secret_name(field: Field, secret_name: &str) {
    syntax::check_object_name(field, secret_name);
    if [SSH_SECRET_PREFIX, RUNNER_SECRET_PREFIX].iter().any(|prefix| secret_name.starts_with(prefix)) {
        field.report_forbidden_field(format_args!(
            "{secret_name:?} is one of Bellows's own Secrets, which contain guests' SSH and TLS keys"
        ));
    }
}

pub fn forbid_system_secret(field: Field, secret_name: &str) {
    field.report_forbidden_field(format_args!(
        "VMs and DataVolumes in Bellows's own namespace must not reference a Secret, such as {secret_name:?}"
    ));
}

/// Applies `rule` to every name of a Secret in the spec.
pub fn visit_secrets(field: Field, spec: &VirtualMachineSpec, rule: impl Fn(Field, &str)) {
    field
        .get_child("imagePullSecrets")
        .check_each_item(&spec.image_pull_secrets, |field, secret| rule(field.get_child("name"), &secret.name));
    field.get_child("disks").check_each_item(&spec.disks, |field, disk| {
        field
            .get_child("secret.secretName")
            .check_if_set(disk.secret.as_ref().and_then(|secret| secret.secret_name.as_deref()), &rule);
        field.get_child("cloudInitNoCloud").check_if_set(disk.cloud_init_no_cloud.as_ref(), |field, source| {
            field
                .get_child("secretRef.name")
                .check_if_set(source.secret_ref.as_ref().map(|secret| &*secret.name), &rule);
            let network_data_ref = source.network_data_secret_ref.as_ref();
            field
                .get_child("networkDataSecretRef.name")
                .check_if_set(network_data_ref.map(|secret| &*secret.name), &rule);
        });
    });
    field.get_child("dataVolumeTemplates").check_each_item(&spec.data_volume_templates, |field, template| {
        visit_data_volume_secrets(field.get_child("spec"), &template.spec, &rule);
    });
    field.get_child("extraInitContainers").check_each_item(&spec.extra_init_containers, |field, container| {
        field.get_child("env").check_each_item(container.env.iter().flatten(), |field, variable| {
            let secret = variable.value_from.as_ref().and_then(|source| source.secret_key_ref.as_ref());
            field.get_child("valueFrom.secretKeyRef.name").check_if_set(secret.map(|secret| &*secret.name), &rule);
        });
        field.get_child("envFrom").check_each_item(container.env_from.iter().flatten(), |field, source| {
            field
                .get_child("secretRef.name")
                .check_if_set(source.secret_ref.as_ref().map(|secret| &*secret.name), &rule);
        });
    });
}

pub fn visit_data_volume_secrets(field: Field, spec: &DataVolumeSpec, rule: impl Fn(Field, &str)) {
    match &spec.source {
        Source::Http(source) => {
            field.get_child("source.http.secretRef").check_if_set(source.secret_ref.as_deref(), rule)
        }
        Source::Registry(source) => {
            field.get_child("source.registry.secretRef").check_if_set(source.secret_ref.as_deref(), rule)
        }
        Source::Blank {} | Source::Pvc(_) => {}
    }
}
