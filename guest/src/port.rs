//! The virtio-serial ports that connect the guest to the runner.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bellows_protocol::agent::AGENT_PORT_NAME;
use bellows_protocol::qmp::Event;
use bellows_protocol::qmp::wire::{self, ErrorReply, Request};
use bellows_protocol::text::{MAX_ERROR_BYTES, truncate_middle};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::tools_disk::get_tools_path;

/// The timeout for a virtio-serial port to appear in sysfs.
const PORT_TIMEOUT: Duration = Duration::from_secs(30);

/// The write half of the agent's port. The driver writes each message atomically, so threads and processes share
/// it without a lock.
pub struct Port(File);

pub struct RequestReader(BufReader<File>);

impl Port {
    pub fn open() -> Result<(Self, RequestReader)> {
        let mut port_file = open_port(AGENT_PORT_NAME)?;
        // Terminates a partial line that a guest reset may have left.
        port_file.write_all(b"\n")?;
        Ok((Self(port_file.try_clone()?), RequestReader(BufReader::with_capacity(1 << 16, port_file))))
    }

    pub fn emit_event(&self, event: &(impl qapi::Event + Serialize)) {
        self.send_message(&Event::new(event));
    }

    pub fn handle_request<C>(&self, request: &Request, handler: impl FnOnce(C) -> Result<C::Ok>)
    where
        C: qapi::Command<Ok: Serialize> + DeserializeOwned,
    {
        let result = request.parse_arguments().and_then(|command| handler(command).map_err(ErrorReply::new));
        self.send_reply(request, result.map(|reply| serde_json::json!(reply)));
    }

    pub fn reject_request(&self, request: &Request, cause: impl Display) {
        self.send_reply(request, Err(ErrorReply::new(cause)));
    }

    /// An error may quote a long part of the request, and the driver would split a message of over 32 KiB.
    fn send_reply(&self, request: &Request, result: Result<serde_json::Value, ErrorReply>) {
        let result = result.map_err(|error| ErrorReply::new(truncate_middle(&error.desc, MAX_ERROR_BYTES)));
        self.send_message(&request.build_reply(result));
    }

    fn send_message(&self, message: &impl Serialize) {
        if let Err(error) = (&self.0).write_all(&wire::encode_line(message)) {
            eprintln!("cannot write to the virtio port {AGENT_PORT_NAME}: {error}");
        }
    }
}

impl RequestReader {
    pub fn read_request(&mut self) -> Request {
        loop {
            let mut request_line = Vec::new();
            if !matches!(self.0.read_until(b'\n', &mut request_line), Ok(1..)) {
                // The host side is disconnected, and a read does not block until it connects.
                sleep(Duration::from_millis(100));
            } else if let Ok(request) = serde_json::from_slice(&request_line) {
                return request;
            }
        }
    }
}

/// Opens the virtio-serial port `port_name`. QEMU announces ports shortly after the driver has loaded.
pub fn open_port(port_name: &str) -> Result<File> {
    let deadline = Instant::now() + PORT_TIMEOUT;
    loop {
        let port_entries = fs::read_dir(get_tools_path("sys/class/virtio-ports")).into_iter().flatten().flatten();
        for port_entry in port_entries {
            if fs::read_to_string(port_entry.path().join("name"))
                .is_ok_and(|sysfs_name| sysfs_name.trim_end() == port_name)
            {
                return Ok(File::options()
                    .read(true)
                    .write(true)
                    .open(Path::new("/dev").join(port_entry.file_name()))?);
            }
        }
        ensure!(
            Instant::now() < deadline,
            "no virtio port {port_name}: the kernel needs virtio_pci and virtio_console \
             (timed out after {PORT_TIMEOUT:?})"
        );
        sleep(Duration::from_millis(1));
    }
}
