//! The Pod Security baseline profile, for containers that a user adds to a runner pod. Pod Security admission does not
//! enforce it in a `privileged` namespace.

use k8s_openapi::api::core::v1::{Container, HTTPGetAction, SecurityContext, TCPSocketAction};

use super::error::ValidationError;
use super::field::Field;
use super::update::find_new_errors;
use crate::resolve::runner_pod::list_extra_capabilities;
use crate::v1::vm::VirtualMachineSpec;

pub const ENFORCE_LABEL: &str = "pod-security.kubernetes.io/enforce";

/// NeonVM's init containers need these for iptables. They are outside the baseline profile.
const NETWORK_CAPABILITIES: [&str; 2] = ["NET_ADMIN", "NET_RAW"];
const BASELINE_CAPABILITIES: [&str; 13] = [
    "AUDIT_WRITE",
    "CHOWN",
    "DAC_OVERRIDE",
    "FOWNER",
    "FSETID",
    "KILL",
    "MKNOD",
    "NET_BIND_SERVICE",
    "SETFCAP",
    "SETGID",
    "SETPCAP",
    "SETUID",
    "SYS_CHROOT",
];
const ALLOWED_PROFILE_TYPES: [&str; 2] = ["RuntimeDefault", "Localhost"];
const SELINUX_TYPES: [&str; 5] = ["", "container_t", "container_init_t", "container_kvm_t", "container_engine_t"];
const VIOLATION_MESSAGE: &str = "violates the Pod Security baseline profile";

/// Returns the errors to report if `namespace` enforces a level below `privileged`: one for each new field that adds a
/// capability outside the baseline profile to the runner pod.
pub fn find_non_baseline_fields(
    new_spec: &VirtualMachineSpec,
    old_spec: Option<&VirtualMachineSpec>,
    namespace: &str,
) -> Vec<ValidationError> {
    let forbid_capability = |field: Field, capability: &str| {
        field.report_forbidden_field(format_args!(
            "requires the capability {capability}, which the namespace's Pod Security level forbids; to allow it: \
             kubectl label namespace {namespace} --overwrite {ENFORCE_LABEL}=privileged \
             vm.neon.tech/pod-security=baseline"
        ));
    };
    find_new_errors(new_spec, old_spec, |spec| {
        Field::collect_errors(|root| {
            let spec_field = root.get_child("spec");
            for (field_name, capability) in list_extra_capabilities(spec) {
                forbid_capability(spec_field.get_child(field_name), capability);
            }
            spec_field.get_child("extraInitContainers").check_each_item(
                &spec.extra_init_containers,
                |field, container| {
                    let capabilities = container.security_context.iter().flat_map(|context| &context.capabilities);
                    for capability in capabilities.flat_map(|capabilities| capabilities.add.iter().flatten()) {
                        if NETWORK_CAPABILITIES.contains(&capability.as_str()) {
                            forbid_capability(field.get_child("securityContext.capabilities.add"), capability);
                        }
                    }
                },
            );
        })
    })
}

pub fn check_baseline(field: Field, container: &Container) {
    field.get_child("securityContext").check_if_set(container.security_context.as_ref(), check_security_context);
    field.get_child("ports").check_each_item(container.ports.iter().flatten(), |field, port| {
        forbid_field_if(field.get_child("hostPort"), port.host_port.is_some_and(|port| port != 0));
    });
    let probes = [
        ("livenessProbe", &container.liveness_probe),
        ("readinessProbe", &container.readiness_probe),
        ("startupProbe", &container.startup_probe),
    ];
    for (field_name, probe) in probes {
        field.get_child(field_name).check_if_set(probe.as_ref(), |field, probe| {
            check_handler_hosts(field, &probe.http_get, &probe.tcp_socket)
        });
    }
    field.get_child("lifecycle").check_if_set(container.lifecycle.as_ref(), |field, hooks| {
        for (field_name, hook) in [("postStart", &hooks.post_start), ("preStop", &hooks.pre_stop)] {
            field.get_child(field_name).check_if_set(hook.as_ref(), |field, hook| {
                check_handler_hosts(field, &hook.http_get, &hook.tcp_socket)
            });
        }
    });
}

fn check_security_context(field: Field, context: &SecurityContext) {
    forbid_field_if(field.get_child("privileged"), context.privileged == Some(true));
    let added_capabilities = context.capabilities.iter().filter_map(|capabilities| capabilities.add.as_ref()).flatten();
    field.get_child("capabilities.add").check_each_item(added_capabilities, |field, capability| {
        field.check_one_of(capability, &[&BASELINE_CAPABILITIES[..], &NETWORK_CAPABILITIES].concat())
    });
    field.get_child("seccompProfile.type").check_if_set(context.seccomp_profile.as_ref(), |field, profile| {
        field.check_one_of(&profile.type_, &ALLOWED_PROFILE_TYPES)
    });
    field.get_child("appArmorProfile.type").check_if_set(context.app_armor_profile.as_ref(), |field, profile| {
        field.check_one_of(&profile.type_, &ALLOWED_PROFILE_TYPES)
    });
    field.get_child("seLinuxOptions").check_if_set(context.se_linux_options.as_ref(), |field, options| {
        field.get_child("type").check_if_set(options.type_.as_deref(), |field, selinux_type| {
            field.check_one_of(selinux_type, &SELINUX_TYPES)
        });
        forbid_field_if(field.get_child("user"), is_set(&options.user));
        forbid_field_if(field.get_child("role"), is_set(&options.role));
    });
    field
        .get_child("procMount")
        .check_if_set(context.proc_mount.as_deref(), |field, mount_type| field.check_one_of(mount_type, &["Default"]));
    let is_host_process = context.windows_options.as_ref().is_some_and(|options| options.host_process == Some(true));
    forbid_field_if(field.get_child("windowsOptions.hostProcess"), is_host_process);
}

/// Kubelet would connect to `httpGet.host` and `tcpSocket.host` from the node's network namespace.
fn check_handler_hosts(field: Field, http_get: &Option<HTTPGetAction>, tcp_socket: &Option<TCPSocketAction>) {
    forbid_field_if(field.get_child("httpGet.host"), http_get.as_ref().is_some_and(|http_get| is_set(&http_get.host)));
    forbid_field_if(
        field.get_child("tcpSocket.host"),
        tcp_socket.as_ref().is_some_and(|tcp_socket| is_set(&tcp_socket.host)),
    );
}

fn forbid_field_if(field: Field, is_violated: bool) {
    if is_violated {
        field.report_forbidden_field(VIOLATION_MESSAGE);
    }
}

fn is_set(text: &Option<String>) -> bool {
    text.as_ref().is_some_and(|text| !text.is_empty())
}
