//! Routes the control port's commands and peer connections to the components that handle them.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use bellows_certs::Credentials;
use bellows_protocol::autoscaling::SetAutoscaling;
use bellows_protocol::control::{
    Exec, ForceDetach, Freeze, QueryAvailableMemory, QueryCpuQuota, QueryState, RenewCredentials, SetOnlineCpus,
    SetRootImageId, Thaw,
};
use bellows_protocol::devices::{SetAttachments, SetDevices};
use bellows_protocol::hibernation::SetHibernation;
use bellows_protocol::migration::SetMigration;
use bellows_protocol::qmp;
use bellows_protocol::qmp::wire::{ErrorReply, Request};
use qapi::{Command, Empty};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::components::Components;
use crate::guest_agent::{self, usage};
use crate::server::control::Handler;
use crate::server::peer_tls::{ConnectionType, Stream};
use crate::state_transfer::dump;
use crate::state_transfer::migration::target::IncomingListener;
use crate::vm::{self, Vm, cpu_quota};

/// The timeout for QEMU to start, and separately for the forwarded command.
const QEMU_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Dispatcher {
    components: Arc<Components>,
    /// `None` unless this pod is a migration target.
    incoming_listener: Option<IncomingListener>,
}

impl Dispatcher {
    pub fn new(components: Arc<Components>, incoming_listener: Option<IncomingListener>) -> Self {
        Self { components, incoming_listener }
    }
}

impl Handler for Dispatcher {
    async fn handle_request(&self, request: &Request) -> Option<Value> {
        let Components { vm, peers, hotplug, migration_source, freezer, root_image_id, .. } = &*self.components;
        let result = match &*request.execute {
            QueryState::NAME => Ok(json!(*vm.borrow_state())),
            QueryCpuQuota::NAME => execute_command(request, async |QueryCpuQuota {}| cpu_quota::read_cpu_quota()).await,
            SetOnlineCpus::NAME => {
                execute_command(request, async |SetOnlineCpus { count: cpu_count }| {
                    guest_agent::scale_cpus(vm, cpu_count).await
                })
                .await
            }
            QueryAvailableMemory::NAME => {
                execute_command(request, async |QueryAvailableMemory {}| usage::query_available_memory(vm).await).await
            }
            RenewCredentials::NAME => {
                execute_command(request, async |RenewCredentials { certificate, key, trust_bundle }| {
                    peers.renew_credentials(Credentials { certificate, key, trust_bundle }).map(|()| Empty {})
                })
                .await
            }
            Exec::NAME => {
                execute_command(request, async |exec_command: Exec| {
                    guest_agent::execute_program(vm.get_responsive_agent()?, &exec_command).await
                })
                .await
            }
            Freeze::NAME => {
                execute_command(request, async |Freeze { seconds: timeout_seconds }| {
                    freezer.freeze_guest(timeout_seconds).await
                })
                .await
            }
            Thaw::NAME => execute_command(request, async |Thaw {}| freezer.thaw_guest().await).await,
            SetMigration::NAME => {
                execute_command(request, async |command: SetMigration| {
                    migration_source.handle_command(command).map(|()| Empty {})
                })
                .await
            }
            SetRootImageId::NAME => {
                apply_setting(request, |SetRootImageId { id: image_id }| drop(root_image_id.set(image_id)))
            }
            SetAutoscaling::NAME => apply_setting(request, |settings| {
                vm.update_state(|state| state.autoscaling.get_or_insert_default().settings = settings)
            }),
            SetHibernation::NAME => apply_setting(request, |settings| {
                vm.update_state(|state| {
                    if let Some(hibernation) = &mut state.hibernation {
                        hibernation.settings = settings;
                    }
                })
            }),
            SetDevices::NAME => apply_setting(request, |devices| hotplug.set_desired_devices(devices)),
            ForceDetach::NAME => {
                apply_setting(request, |ForceDetach { volume_names }| hotplug.force_detach(&volume_names))
            }
            SetAttachments::NAME => apply_setting(request, |attachments| hotplug.set_attachments(attachments)),
            _ => forward_to_qemu(vm, request).await?,
        };
        Some(request.build_reply(result))
    }

    fn handle_peer_connection(&self, connection_type: ConnectionType, stream: Stream) {
        let vm = &self.components.vm;
        if connection_type == ConnectionType::Dump {
            tokio::spawn(dump::send_dump(vm.clone(), stream));
        } else if let Some(listener) = &self.incoming_listener {
            listener.route_connection(vm, connection_type, stream);
        }
    }
}

/// Parses the arguments of one of the runner's own commands, and serializes the result of `handler`.
async fn execute_command<C, F>(request: &Request, handler: impl FnOnce(C) -> F) -> Result<Value, ErrorReply>
where
    C: Command<Ok: Serialize> + DeserializeOwned,
    F: Future<Output = Result<C::Ok>>,
{
    handler(request.parse_arguments()?).await.map(|reply| json!(reply)).map_err(ErrorReply::new)
}

/// Like [`execute_command`], for a command that cannot fail and has an empty reply.
fn apply_setting<T: DeserializeOwned>(request: &Request, setter: impl FnOnce(T)) -> Result<Value, ErrorReply> {
    setter(request.parse_arguments()?);
    Ok(json!({}))
}

/// Returns `None` if the outcome is unknown. `stop` and `cont` go through the VM's state machine.
async fn forward_to_qemu(vm: &Vm, request: &Request) -> Option<Result<Value, ErrorReply>> {
    if !vm.is_awake() {
        return Some(Err(ErrorReply::new(vm::Rejection::Hibernated)));
    }
    let command = &*request.execute;
    let is_read_only = command.starts_with("query-") || matches!(command, "qom-get" | "screendump");
    let _migration_blocker = match (!is_read_only).then(|| vm.try_block_migration()).transpose() {
        Ok(migration_blocker) => migration_blocker,
        Err(rejection) => return Some(Err(ErrorReply::new(rejection))),
    };
    let monitor = timeout(QEMU_TIMEOUT, vm.wait_for_monitor()).await.ok()?.with_timeout(QEMU_TIMEOUT);
    let result = if matches!(command, "stop" | "cont") {
        match vm.send_request(if command == "stop" { vm::Request::Pause } else { vm::Request::Resume }).await {
            Ok(result) => result.map(|_| json!({})),
            Err(rejection) => return Some(Err(ErrorReply::new(rejection))),
        }
    } else {
        monitor.execute_untyped(command, request.arguments.clone()).await
    };
    match result {
        Ok(value) => Some(Ok(value)),
        Err(qmp::Error::Rejected { class, description, .. }) => Some(Err(ErrorReply { class, desc: description })),
        Err(_) => None,
    }
}
