//! PID 1, from the initramfs until the workload starts.

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use bellows_protocol::agent::{Hello, Init, NEONVM_INIT, SetAttributes, SetClock, SetUp, Start, Workload, WriteFiles};
use bellows_protocol::control::SetOnlineCpus;
use bellows_protocol::network::Configure;
use bellows_protocol::qmp::wire::Request;
use nix::unistd::{ForkResult, fork, sethostname, setsid};
use qapi::{Command as _, Empty};

use crate::agent::Agent;
use crate::port::{Port, RequestReader};
use crate::supervisor::SupervisedCommand;
use crate::{
    clock, cpus, disks, files, huge_pages, memory, modules, mounts, network, process, root, ssh, swap, sysctl, throttle,
};

const SYSTEM_INIT_PATH: &str = "/sbin/init";
/// NeonVM's default. `spec.guest.settings.sysctl` is applied afterwards.
const DEFAULT_SYSCTL: &str = "-kernel.core_uses_pid=1";

/// The state between the `SetUp` and `Start` requests.
struct PreparedGuest {
    init: Init,
    workload: Workload,
    ssh_server: Option<ssh::Server>,
}

pub fn boot_guest() -> Result<!> {
    mounts::mount_agent_file_systems(Path::new("/"))?;
    modules::load_boot_drivers()?;
    let (port, mut request_reader) = Port::open()?;
    port.emit_event(&Hello {});

    let mut root_directory = None;
    let mut prepared_guest = None;
    loop {
        let request = request_reader.read_request();
        match &*request.execute {
            SetAttributes::NAME => port.handle_request(&request, |batch| {
                root::set_extended_attributes(mount_root_once(&mut root_directory)?, batch)
            }),
            WriteFiles::NAME => port.handle_request(&request, |batch| {
                mount_root_once(&mut root_directory)?;
                files::write_batch(batch)
            }),
            SetUp::NAME => port.handle_request(&request, |setup_request| {
                Ok(prepared_guest.insert(prepare_guest(mount_root_once(&mut root_directory)?, setup_request)?).init)
            }),
            SetOnlineCpus::NAME => port.handle_request(&request, cpus::set_online_count),
            Configure::NAME => port.handle_request(&request, network::configure_extra_interface),
            SetClock::NAME => port.handle_request(&request, clock::step_clock),
            Start::NAME => {
                let prepared_guest =
                    prepared_guest.take().context("received a start request before the guest was set up");
                let Err(error) = prepared_guest
                    .and_then(|prepared_guest| start_workload(prepared_guest, &port, &mut request_reader, &request));
                port.reject_request(&request, error);
            }
            _ => port.reject_request(&request, format!("command {} is not supported during boot", request.execute)),
        }
    }
}

/// Called from a request handler, so that a mount failure is reported to the runner.
fn mount_root_once(root_directory: &mut Option<File>) -> Result<&File> {
    match root_directory {
        Some(directory) => Ok(directory),
        None => Ok(root_directory.insert(root::switch_root()?)),
    }
}

fn prepare_guest(root_directory: &File, setup_request: SetUp) -> Result<PreparedGuest> {
    modules::enable_autoloading()?;
    sethostname(&setup_request.hostname)?;
    sysctl::apply_settings(&[DEFAULT_SYSCTL.into()])?;
    let init = choose_init(&setup_request.workload)?;

    network::configure_ipv6(&setup_request);
    let mut ssh_server = None;
    if init == Init::NeonVm {
        modules::load_neonvm_drivers();
        if let Some(authorized_key) = &setup_request.authorized_key {
            mounts::mount_disks(&[ssh::publish_key_for_neonvm(authorized_key)?])?;
        }
    } else {
        if let Some(resize_policy) = setup_request.grow_root {
            root::grow_file_system(root_directory, resize_policy)?;
        }
        mounts::mount_pseudo_file_systems(init, setup_request.shm_bytes)?;
        if init == Init::Command && setup_request.should_throttle {
            if let Err(error) = throttle::update_limit(true, memory::read_usage()?) {
                eprintln!("cannot throttle the workload's allocations: {error:#}");
            }
            if let Err(error) = huge_pages::manage_mode_in_small_guest() {
                eprintln!("cannot manage transparent huge pages: {error:#}");
            }
        }
        network::configure_pod_network(&setup_request)?;
        sysctl::apply_settings(&setup_request.sysctl)?;
        ssh_server = setup_request
            .authorized_key
            .as_ref()
            .map(|authorized_key| ssh::Server::bind(authorized_key, &setup_request.workload.context))
            .transpose()?;
    }
    setup_request.pvc_serials.iter().try_for_each(|serial| disks::wait_for_pvc_device(serial).map(drop))?;
    match init {
        Init::NeonVm => mounts::mount_disks_for_neonvm(&setup_request.mounts, setup_request.shm_bytes)?,
        Init::Command | Init::System => mounts::mount_disks(&setup_request.mounts)?,
    }
    if let Some(swap_disk) = &setup_request.swap {
        swap::set_up_swap(swap_disk)?;
    }
    Ok(PreparedGuest { init, workload: setup_request.workload, ssh_server })
}

fn choose_init(workload: &Workload) -> Result<Init> {
    if Path::new(NEONVM_INIT).exists() {
        let is_shell_identifier = |variable_name: &str| {
            !variable_name.starts_with(char::is_numeric)
                && variable_name.chars().all(|character| character.is_ascii_alphanumeric() || character == '_')
        };
        if let Some(variable_name) =
            workload.context.env.keys().find(|variable_name| !is_shell_identifier(variable_name))
        {
            bail!("spec.guest.env: {variable_name:?} is not a shell identifier, which a NeonVM image requires");
        }
        return Ok(Init::NeonVm);
    }
    if !workload.command.is_empty() {
        return Ok(Init::Command);
    }
    ensure!(Path::new(SYSTEM_INIT_PATH).exists(), "the root disk has no {SYSTEM_INIT_PATH}: set spec.guest.command");
    Ok(Init::System)
}

/// Forks the agent, and continues as the workload's PID 1. Returns only if the workload cannot start.
fn start_workload(
    prepared_guest: PreparedGuest,
    port: &Port,
    request_reader: &mut RequestReader,
    request: &Request,
) -> Result<!> {
    let PreparedGuest { init, workload, ssh_server } = prepared_guest;
    let supervised_command = (init == Init::Command).then(|| SupervisedCommand::spawn(&workload)).transpose()?;

    // SAFETY: no thread has been started yet.
    if let ForkResult::Child = unsafe { fork() }? {
        drop(supervised_command);
        setsid()?;
        port.handle_request(request, |Start {}| Ok(Empty {}));
        Agent { port, init, context: &workload.context }.serve_requests(request_reader, ssh_server)
    }
    drop(ssh_server);

    let Err(error) = match supervised_command {
        Some(supervised_command) => supervised_command.supervise_command(port),
        None => exec_init(init, &workload),
    };
    // `Start` was already acknowledged. Exiting PID 1 panics the kernel, which the runner detects.
    eprintln!("{error:#}");
    std::process::exit(1)
}

fn exec_init(init: Init, workload: &Workload) -> Result<!> {
    let init_path = if init == Init::NeonVm { NEONVM_INIT } else { SYSTEM_INIT_PATH };
    let error = match init {
        Init::NeonVm => Command::new(init_path).exec(),
        _ => process::build_command(&[init_path.into()], &workload.context)?.args(&workload.args).exec(),
    };
    bail!("cannot run the image's init {init_path}: {error}")
}
