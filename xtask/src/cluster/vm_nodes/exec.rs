//! `node exec` on a VM node, over TCP from the control plane's network namespace.
//!
//! The client sends the command as a line of JSON, and the server replies with a port. The client's three connections
//! to that port become the command's standard input, output and error. The server's last line is the exit code.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::process::Command;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;

use crate::cluster::machine::Machine;
use crate::process::{get_exit_code, retry_until_ok};

const CONTROL_PORT: u16 = 2222;
const BOOT_TIMEOUT: Duration = Duration::from_secs(180);
/// The exit code that a shell returns for a missing program.
const COMMAND_NOT_FOUND_EXIT_CODE: i32 = 127;

pub fn serve_commands(node: Machine) -> Result<!> {
    let listener = TcpListener::bind((node.get_management_address(), CONTROL_PORT))?;
    loop {
        let control_stream = accept_control_plane(&listener)?;
        thread::spawn(move || {
            serve_command(node, control_stream)
                .inspect_err(|error| eprintln!("cannot serve an exec request on {node}: {error:#}"))
        });
    }
}

/// Drops the connections of pods and guests, which can also reach the node's address.
fn accept_control_plane(listener: &TcpListener) -> Result<TcpStream> {
    loop {
        let (stream, peer_address) = listener.accept()?;
        if peer_address.ip() == Machine::ControlPlane.get_management_address() {
            return Ok(stream);
        }
    }
}

fn serve_command(node: Machine, control_stream: TcpStream) -> Result<()> {
    let command: Vec<OsString> = read_message(&mut BufReader::new(&control_stream))?;
    let (program, arguments) = command.split_first().with_context(|| format!("the command for {node} is empty"))?;
    let listener = TcpListener::bind((node.get_management_address(), 0))?;
    writeln!(&control_stream, "{}", listener.local_addr()?.port())?;
    let accept_stream = || accept_control_plane(&listener).map(OwnedFd::from);
    let (stdin, stdout, stderr) = (accept_stream()?, accept_stream()?, accept_stream()?);
    let mut error_stream = TcpStream::from(stderr.try_clone()?);
    let exit_code = match Command::new(program).args(arguments).stdin(stdin).stdout(stdout).stderr(stderr).status() {
        Ok(status) => get_exit_code(status),
        Err(error) => {
            writeln!(error_stream, "cannot start {} on {node}: {error}", program.display())?;
            COMMAND_NOT_FOUND_EXIT_CODE
        }
    };
    Ok(writeln!(&control_stream, "{exit_code}")?)
}

/// Runs `command` on `node` with this process's standard streams, and returns its exit code.
pub fn run_command(node: Machine, command: &[OsString]) -> Result<i32> {
    let connect_to_port = |port: u16| TcpStream::connect((node.get_management_address(), port));
    let control_stream =
        retry_until_ok(&format!("{node} to boot"), BOOT_TIMEOUT, || Ok(connect_to_port(CONTROL_PORT)?))?;
    (&control_stream).write_all(format!("{}\n", serde_json::to_string(command)?).as_bytes())?;
    let mut reply_reader = BufReader::new(&control_stream);
    let stdio_port = read_message(&mut reply_reader)?;
    let (mut stdin, mut stdout, mut stderr) =
        (connect_to_port(stdio_port)?, connect_to_port(stdio_port)?, connect_to_port(stdio_port)?);

    // Never joined: the command may exit without reading its input.
    thread::spawn(move || io::copy(&mut io::stdin(), &mut stdin).and_then(|_| stdin.shutdown(Shutdown::Write)));
    let stderr_thread = thread::spawn(move || io::copy(&mut stderr, &mut io::stderr()));
    io::copy(&mut stdout, &mut io::stdout())?;
    io::stdout().flush()?;
    stderr_thread.join().expect("the stderr thread panicked")?;
    read_message(&mut reply_reader).with_context(|| format!("{node} did not report an exit code"))
}

fn read_message<T: DeserializeOwned>(reader: &mut impl BufRead) -> Result<T> {
    let mut line = String::new();
    reader.read_line(&mut line)?;
    serde_json::from_str(&line).with_context(|| format!("cannot parse the exec message {line:?}"))
}
