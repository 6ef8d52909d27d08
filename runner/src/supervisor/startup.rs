//! The startup sequence, from the control port to a QEMU that runs the guest or waits for a migration.

use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bellows_protocol::control::RootImage;
use bellows_protocol::pod::DEVICES_ENV;
use bellows_protocol::switchover::Receive;
use bellows_shared::run_config::{RUN_CONFIG_ENV, RunConfig};
use futures::future::OptionFuture;

use super::components::Components;
use super::dispatch::Dispatcher;
use super::event_loop::EventLoop;
use crate::environment::parse_json_variable;
use crate::guest_agent::{AgentTask, BootPlan};
use crate::images::ImageReceiver;
use crate::machine::{self, MachineInputs, PreparedMachine};
use crate::server::control;
use crate::state_transfer::load;
use crate::state_transfer::migration::target::{self, IncomingMigration, PendingMigration};
use crate::vm::{Request, StateMachine, boot_monitor};
use crate::{autoscaling, hibernation, hotplug, network, qemu, storage};

pub async fn start_vm(
    run_config: &RunConfig,
    components: &Arc<Components>,
    state_machine: StateMachine,
    image_receiver: ImageReceiver,
) -> Result<(EventLoop, Option<IncomingMigration>)> {
    let Components { vm, peers, hotplug, stop_signal, root_image_id, .. } = &**components;
    let (incoming_listener, pending_migration) =
        run_config.is_migration_target.then(|| target::prepare_incoming_migration(vm)).transpose()?.unzip();
    if std::env::var_os(DEVICES_ENV).is_some() {
        hotplug.set_initial_devices(parse_json_variable(DEVICES_ENV)?);
    }
    let volumes: Vec<_> = vm.borrow_state().volumes.iter().map(|volume| volume.device.clone()).collect();
    qemu::create_socket_directory()?;
    storage::files::restrict_volume_access()?;
    tokio::spawn(autoscaling::report_demand(vm.clone()));
    let dispatcher = Dispatcher::new(components.clone(), incoming_listener);
    let server_startup =
        async { control::start_server(run_config.spec.qmp.try_into()?, vm.clone(), peers.clone(), dispatcher).await };
    server_startup.await.with_context(|| format!("cannot open the control port {}", run_config.spec.qmp))?;

    if let Some(script) = &run_config.spec.init_script {
        run_init_script(script).await?;
    }
    let on_os_dhcp_request = {
        let vm = vm.clone();
        move || vm.update_state(|state| state.is_os_starting = false)
    };
    let network_result = network::set_up_network(run_config, on_os_dhcp_request).await;
    let network = network_result.context("cannot set up the guest's network")?;
    let images = image_receiver.receive_images(&run_config.spec).await?;
    let incoming_migration =
        OptionFuture::from(pending_migration.map(PendingMigration::accept_source)).await.transpose()?;
    let receive_command = incoming_migration.as_ref().map(IncomingMigration::get_receive_command);
    let report_root_image = |image: RootImage| vm.update_state(|state| state.root_image = Some(image.into()));
    let inputs = MachineInputs {
        volumes: &volumes,
        images,
        network,
        monitor_socket: hotplug.monitor_socket.clone(),
        receive_command,
        stop_signal,
        root_image_id,
        report_root_image: &report_root_image,
    };
    let start_result = match machine::build_machine(run_config, inputs).await {
        Ok(machine) => start_qemu(run_config, components, state_machine, machine, receive_command).await,
        Err(error) => Err(error),
    };
    let Some(mut incoming_migration) = incoming_migration else { return Ok((start_result?, None)) };
    Ok((incoming_migration.report_build_result(start_result).await?, Some(incoming_migration)))
}

async fn run_init_script(script: &str) -> Result<()> {
    let mut shell_command = tokio::process::Command::new("/bin/sh");
    let exit_status =
        shell_command.args(["-c", "--", script]).env_remove(RUN_CONFIG_ENV).stdin(Stdio::null()).status().await?;
    ensure!(exit_status.success(), "spec.initScript failed with {exit_status}; its output is in the pod's log");
    Ok(())
}

async fn start_qemu(
    run_config: &RunConfig,
    components: &Arc<Components>,
    state_machine: StateMachine,
    machine: PreparedMachine,
    receive_command: Option<&Receive>,
) -> Result<EventLoop> {
    let vm = &components.vm;
    let boot_plan = machine.guest_setup.map(BootPlan::new).transpose()?;
    let is_firmware_boot = boot_plan.is_none();
    let launcher = machine.launcher;
    let (monitor, events) = launcher.monitor_socket.create_client();
    launcher.launch_qemu(&monitor, receive_command.is_some()).await?;
    let agent_task = AgentTask::new(launcher.agent_socket.create_client(), boot_plan);
    let untimed_monitor = monitor.with_timeout(Duration::MAX);
    hotplug::start_reconcilers(&components.hotplug, &untimed_monitor, machine.hotpluggable_pvcs, receive_command)
        .await?;
    if let Some(Receive { vcpus, post_copy, .. }) = receive_command {
        load::start_loading(&untimed_monitor, &machine.migration_properties, vcpus, *post_copy).await?;
    }
    launcher.pin_vcpus(&untimed_monitor).await?;
    tokio::spawn(state_machine.serve_requests(monitor.clone()));
    if receive_command.is_none() {
        vm.execute_request(Request::Start { should_run: machine.should_run }).await?;
    }
    vm.record_run_state(machine.should_run);
    vm.update_state(|state| {
        state.is_os_starting = is_firmware_boot && receive_command.is_none();
        state.host_cpu_model = machine.migration_properties.boot_properties.host_cpu_model.clone();
        state.cpu_requirements = machine.migration_properties.boot_properties.cpu_requirements.clone().map(Box::new);
    });
    tokio::spawn(boot_monitor::detect_os_start(vm.clone()));
    tokio::spawn(boot_monitor::detect_reboot_loop(vm.clone()));
    vm.publish_machine(launcher, monitor.clone(), agent_task.get_agent(), machine.migration_properties);
    if run_config.spec.hibernation.is_some() {
        let Components { hotplug, sessions, .. } = &**components;
        hibernation::start_hibernator(run_config, vm.clone(), hotplug.clone(), sessions.clone()).await?;
    }
    Ok(EventLoop { components: components.clone(), monitor, events, agent_task })
}
