//! Validates the guest's ports, which share the pod's IP address with the runner's ports.

use std::collections::BTreeSet;

use super::field::Field;
use super::syntax;
use crate::v1::vm::{Protocol, VirtualMachineSpec};

const MAX_PORTS: usize = 256;

pub fn check_ports(field: Field, spec: &VirtualMachineSpec) {
    let runner_ports = list_runner_ports(spec);
    if !spec.enable_qmp_manual {
        syntax::check_port_number(field.get_child("qmpManual"), spec.qmp_manual);
    }
    for (index, &(field_name, port)) in runner_ports.iter().enumerate() {
        check_unused_port(field.get_child(field_name), port, &runner_ports[..index]);
    }

    let field = field.get_child("guest.ports");
    field.check_max_items(spec.guest.ports.len(), MAX_PORTS);
    let mut port_names = BTreeSet::new();
    field.check_each_item(&spec.guest.ports, |field, port| {
        let is_single_tcp_port = port.protocol == Protocol::Tcp && port.end_port.is_none();
        check_unused_port(field.get_child("port"), port.port, if is_single_tcp_port { &runner_ports } else { &[] });
        field.get_child("endPort").check_if_set(port.end_port, |field, end_port| {
            syntax::check_port_number(field, end_port);
            if end_port < port.port {
                field.report_invalid_value(end_port, format_args!("must not be less than port ({})", port.port));
            }
            if port.name.is_some() {
                field.report_forbidden_field("must not be set on a port with a name");
            }
        });
        field.get_child("name").check_if_set(
            port.name.as_deref().filter(|port_name| !port_name.is_empty()),
            |field, port_name| {
                syntax::check_port_name(field, port_name);
                field.require(port_name, port_name != "qmp", "is the name of the runner's own port");
                field.check_uniqueness(port_name, &mut port_names);
            },
        );
    });
}

/// Lists the runner's TCP ports, which the guest cannot use, each with its field name.
pub fn list_runner_ports(spec: &VirtualMachineSpec) -> Vec<(&'static str, i32)> {
    let manual_qmp_port = spec.enable_qmp_manual.then_some(("qmpManual", spec.qmp_manual));
    [("qmp", spec.qmp)].into_iter().chain(manual_qmp_port).chain([("runnerPort", spec.runner_port)]).collect()
}

fn check_unused_port(field: Field, port: i32, reserved_ports: &[(&str, i32)]) {
    syntax::check_port_number(field, port);
    if let Some((field_name, _)) = reserved_ports.iter().find(|(_, reserved_port)| *reserved_port == port) {
        field.report_invalid_value(port, format_args!("conflicts with spec.{field_name}"));
    }
}
