//! The guest agent: the process that runs alongside the workload and handles the runner's requests.

use std::sync::Mutex;
use std::thread;

use anyhow::{Result, bail, ensure};
use bellows_protocol::agent::{
    AddDisk, CpusChanged, Init, Load, ProcessContext, ReleaseDisk, SampleLoad, SetClock, ShutDown, WriteFiles,
};
use bellows_protocol::control::{Exec, Freeze, QueryAvailableMemory, SetOnlineCpus, Thaw};
use bellows_protocol::network::Configure;
use nix::sys::signal::SigSet;
use qapi::{Command as _, Empty};

use crate::port::{Port, RequestReader};
use crate::{
    clock, console, cpus, disk_hotplug, files, freeze, huge_pages, memory, network, oom, process, ssh, supervisor,
    thrashing, throttle,
};

#[derive(Clone, Copy)]
pub struct Agent<'a> {
    pub port: &'a Port,
    pub init: Init,
    pub context: &'a ProcessContext,
}

impl Agent<'_> {
    pub fn serve_requests(self, request_reader: &mut RequestReader, ssh_server: Option<ssh::Server>) -> ! {
        let Self { port, init, context } = self;
        let _ = SigSet::all().thread_unblock();
        if let Err(error) = oom::protect_agent() {
            eprintln!("cannot set the agent's oom_score_adj: {error}");
        }
        // Held while CPUs are onlined or counted, so that an intermediate count is never reported.
        let cpu_lock = Mutex::new(());
        thread::scope(|thread_scope| {
            if let Some(ssh_server) = ssh_server {
                thread_scope.spawn(|| ssh_server.accept_connections());
                // An image's init runs its own getty on the serial port.
                if init == Init::Command {
                    thread_scope.spawn(console::serve_console);
                }
            }
            // An image with an init has its own OOM policy.
            if init == Init::Command {
                thread_scope.spawn(|| {
                    thrashing::monitor_memory_pressure()
                        .inspect_err(|error| eprintln!("cannot monitor memory pressure: {error:#}"))
                });
            }
            thread_scope.spawn(|| {
                let mut reported_count = None;
                cpus::watch_cpu_changes(|| {
                    let _guard = cpu_lock.lock();
                    let online_count = cpus::count_online_cpus()?;
                    if reported_count.replace(online_count) != Some(online_count) {
                        port.emit_event(&CpusChanged { online_count });
                    }
                    Ok(())
                })
            });
            loop {
                let request = request_reader.read_request();
                match &*request.execute {
                    SetOnlineCpus::NAME => {
                        let _guard = cpu_lock.lock();
                        port.handle_request(&request, cpus::set_online_count);
                    }
                    QueryAvailableMemory::NAME => {
                        port.handle_request(&request, |QueryAvailableMemory {}| memory::read_available_bytes())
                    }
                    SampleLoad::NAME => port.handle_request(&request, |command| self.sample_load(command)),
                    // An image with an init may run its own time synchronization.
                    SetClock::NAME => port.handle_request(&request, |clock_request| {
                        clock::correct_clock(clock_request, init == Init::Command)
                    }),
                    WriteFiles::NAME => port.handle_request(&request, files::write_batch),
                    // Handled on this thread, so that a thaw cannot be reordered before its freeze.
                    Freeze::NAME => port.handle_request(&request, |Freeze { .. }| freeze::freeze_file_systems()),
                    Thaw::NAME => port.handle_request(&request, |Thaw {}| freeze::thaw_file_systems()),
                    AddDisk::NAME => {
                        drop(thread_scope.spawn(move || port.handle_request(&request, disk_hotplug::add_disk)))
                    }
                    ReleaseDisk::NAME => {
                        drop(thread_scope.spawn(move || port.handle_request(&request, disk_hotplug::release_disk)))
                    }
                    Configure::NAME => drop(
                        thread_scope.spawn(move || port.handle_request(&request, network::configure_extra_interface)),
                    ),
                    ShutDown::NAME => drop(
                        thread_scope.spawn(move || port.handle_request(&request, |command| self.shut_down(command))),
                    ),
                    Exec::NAME => drop(thread_scope.spawn(move || {
                        port.handle_request(&request, |exec_request| process::run_command(exec_request, context))
                    })),
                    command_name => {
                        port.reject_request(&request, format!("command {command_name} is not supported after boot"))
                    }
                }
            }
        })
    }

    fn sample_load(self, SampleLoad { should_throttle }: SampleLoad) -> Result<Load> {
        let usage = memory::read_usage()?;
        if self.init == Init::Command {
            // A custom kernel may lack the memory controller. Its guest is scaled without throttling.
            let _ = throttle::update_limit(should_throttle, usage);
            if let Err(error) = huge_pages::update_mode(usage.total_bytes) {
                eprintln!("{error:#}");
            }
        }
        Ok(Load { runnable_count: Some(cpus::count_runnable_threads()?), memory: usage })
    }

    fn shut_down(self, ShutDown { stop_signal }: ShutDown) -> Result<Empty> {
        match self.init {
            Init::Command => supervisor::request_shutdown(stop_signal)?,
            // The shutdown signal depends on the init system, so use the image's own `poweroff`.
            Init::System => {
                let exit_status = process::build_command(&["/sbin/poweroff".into()], self.context)?.status()?;
                ensure!(exit_status.success(), "/sbin/poweroff failed with {exit_status}");
            }
            Init::NeonVm => bail!("a NeonVM image shuts down only through the ACPI power button"),
        }
        Ok(Empty {})
    }
}
