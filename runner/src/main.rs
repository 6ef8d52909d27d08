use bellows_runner::{LocalCommand, RelayCommand, import_disk, probe_guest, run_job, run_vm, serve_disk, write_dump};
use clap::{Parser, Subcommand};

/// Runs the virtual machine of this pod.
#[derive(Parser)]
struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Local(LocalCommand),
    /// Connects standard input and output to the guest, for `kubectl vm`.
    #[command(subcommand)]
    Relay(RelayCommand),
    /// Runs the readiness probe of a guest that can hibernate.
    Probe,
    /// Exports this pod's PVC to a VM's runner, or to a clone.
    ServeDisk,
    /// Writes a guest's memory to this pod's PVC.
    Dump,
    /// Populates this pod's PVC for a DataVolume.
    Import,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    // Standard output is the guest's console.
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_ansi(false).with_target(false).init();
    let exit_code = match Arguments::parse().command {
        Some(Command::Local(command)) => command.run().await?,
        Some(Command::Relay(command)) => command.run().await,
        Some(Command::Probe) => probe_guest().await?,
        Some(Command::ServeDisk) => run_job(serve_disk).await,
        Some(Command::Dump) => run_job(write_dump).await,
        Some(Command::Import) => run_job(import_disk).await,
        None => run_vm().await,
    };
    // When PID 1 exits, the kernel kills the container's other processes, including QEMU.
    std::process::exit(exit_code)
}
