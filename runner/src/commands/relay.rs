//! `bellows-runner relay`, through which `kubectl vm` reaches the guest with only the `pods/exec` permission.

use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use bellows_protocol::control::QueryState;
use bellows_protocol::guest_link::GUEST_ADDRESS;
use bellows_protocol::qmp::wire;
use bellows_protocol::relay::Usage;
use nix::unistd::{SysconfVar, sysconf};
use qapi::qmp::{ImageFormat, screendump};
use tokio::io::{self, AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpStream, UnixStream};

use super::local::connect_to_runner;
use crate::hibernation::sessions::keep_guest_awake;
use crate::qemu::SOCKET_DIRECTORY;

const BUFFER_BYTES: usize = 64 << 10;

#[derive(clap::Subcommand)]
pub enum RelayCommand {
    /// Connects stdin and stdout to the guest's first serial port.
    Console,
    /// Connects stdin and stdout to the guest's VNC server.
    Vnc,
    /// Connects stdin and stdout to a TCP port of the guest.
    Port { port: u16 },
    /// Writes the guest's display as a PNG.
    Screen,
    /// Prints QEMU's CPU time and resident memory, and the guest's demand, for each line on stdin.
    Usage,
}

impl RelayCommand {
    /// Returns the exit code.
    pub async fn run(self) -> i32 {
        let Err(error) = self.try_run().await else { return 0 };
        eprintln!("error: {error:#}");
        1
    }

    async fn try_run(self) -> Result<()> {
        let _session = if matches!(self, Self::Usage) { None } else { keep_guest_awake().await? };
        match self {
            Self::Console => relay_console().await,
            Self::Vnc => relay_stdio(UnixStream::connect(find_vnc_socket()?).await?).await,
            Self::Port { port } => relay_tcp_port(port).await,
            Self::Screen => write_screenshot().await,
            Self::Usage => report_usage().await,
        }
    }
}

async fn relay_console() -> Result<()> {
    // QEMU serves one client at a time, and a second one would block without an error.
    let console_lock = File::open(SOCKET_DIRECTORY)?;
    ensure!(console_lock.try_lock().is_ok(), "the serial console is in use by another session");
    relay_stdio(
        UnixStream::connect(format!("{SOCKET_DIRECTORY}/console.sock"))
            .await
            .context("cannot connect to the guest's console; QEMU may not have started yet")?,
    )
    .await
}

fn find_vnc_socket() -> Result<String> {
    let socket_path = format!("{SOCKET_DIRECTORY}/vnc.sock");
    ensure!(Path::new(&socket_path).exists(), "the guest has no display; a display requires firmware boot");
    Ok(socket_path)
}

async fn relay_tcp_port(port: u16) -> Result<()> {
    let stream = TcpStream::connect((GUEST_ADDRESS, port))
        .await
        .with_context(|| format!("cannot connect to port {port} of the guest"))?;
    stream.set_nodelay(true)?;
    relay_stdio(stream).await
}

/// Returns when the guest closes `stream`. EOF on stdin only shuts down the write half, so the response still arrives.
async fn relay_stdio(stream: impl AsyncRead + AsyncWrite) -> Result<()> {
    let (reader, mut writer) = io::split(stream);
    let mut reader = BufReader::with_capacity(BUFFER_BYTES, reader);
    let mut stdout = io::stdout();
    let stdin_forwarding = async {
        io::copy_buf(&mut BufReader::with_capacity(BUFFER_BYTES, io::stdin()), &mut writer).await.ok();
        writer.shutdown().await.ok();
        std::future::pending().await
    };
    tokio::select! {
        copy_result = io::copy_buf(&mut reader, &mut stdout) => Ok(copy_result.map(drop)?),
        never = stdin_forwarding => never,
    }
}

async fn write_screenshot() -> Result<()> {
    find_vnc_socket()?;
    let screenshot_path = format!("{SOCKET_DIRECTORY}/screen-{}.png", std::process::id());
    let (runner_client, _) = connect_to_runner().await?;
    let command =
        screendump { filename: screenshot_path.clone(), format: Some(ImageFormat::png), device: None, head: None };
    runner_client.execute(&command).await?;
    // QEMU's user owns the directory, and could replace the file with a symlink or a FIFO.
    let screenshot_file =
        File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(&screenshot_path);
    fs::remove_file(&screenshot_path)?;
    let mut stdout = std::io::stdout();
    std::io::copy(&mut screenshot_file?, &mut stdout)?;
    Ok(std::io::Write::flush(&mut stdout)?)
}

async fn report_usage() -> Result<()> {
    let read_stat = |process_directory: &Path| fs::read_to_string(process_directory.join("stat"));
    let mut process_directories = fs::read_dir("/proc")?.flatten().map(|entry| entry.path());
    let qemu_directory = process_directories.find(|process_directory| {
        read_stat(process_directory).is_ok_and(|stat_text| stat_text.contains("(qemu-system"))
    });
    let qemu_directory = qemu_directory.context("QEMU is not running")?;
    let read_sysconf = |sysconf_variable| {
        anyhow::Ok(u64::try_from(
            sysconf(sysconf_variable)?.with_context(|| format!("sysconf has no value for {sysconf_variable:?}"))?,
        )?)
    };
    let ticks_per_second = read_sysconf(SysconfVar::CLK_TCK)?;
    let page_bytes = read_sysconf(SysconfVar::PAGE_SIZE)?;

    let (runner_client, _) = connect_to_runner().await?;
    let start_time = Instant::now();
    let stat_path = qemu_directory.join("stat");
    let mut request_lines = BufReader::new(io::stdin()).lines();
    let mut stdout = io::stdout();
    while request_lines.next_line().await?.is_some() {
        let (cpu_ticks, resident_pages) = parse_process_stat(&read_stat(&qemu_directory)?)
            .with_context(|| format!("cannot parse {}", stat_path.display()))?;
        let elapsed_millis = start_time.elapsed().as_millis().try_into()?;
        let usage = Usage {
            elapsed_millis,
            cpu_millis: cpu_ticks * 1000 / ticks_per_second,
            resident_bytes: resident_pages * page_bytes,
            demand: runner_client.execute(&QueryState {}).await?.autoscaling.and_then(|state| state.demand),
        };
        wire::write_line(&mut stdout, &usage).await?;
    }
    Ok(())
}

/// Returns the CPU ticks in user and kernel mode, and the resident pages, from the content of `/proc/PID/stat`.
fn parse_process_stat(stat_text: &str) -> Option<(u64, u64)> {
    // The command name is the second field, and may contain spaces and parentheses.
    let fields: Vec<_> = stat_text.rsplit_once(')')?.1.split_whitespace().collect();
    let parse_field = |field_number: usize| fields.get(field_number - 3)?.parse::<u64>().ok();
    Some((parse_field(14)? + parse_field(15)?, parse_field(24)?))
}
