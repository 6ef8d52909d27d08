//! QEMU as an NBD server and client on unix sockets.

use std::path::Path;

use anyhow::Result;
use bellows_protocol::qmp::Client;
use serde_json::{Value, json};

pub async fn start_server(monitor: &Client, socket_path: &Path) -> Result<()> {
    let address = json!({ "type": "unix", "data": { "path": socket_path } });
    Ok(monitor.execute_ignoring_reply("nbd-server-start", json!({ "addr": address })).await?)
}

pub async fn add_export(monitor: &Client, node_name: &str, export_name: &str, is_writable: bool) -> Result<()> {
    let arguments =
        json!({ "type": "nbd", "id": node_name, "node-name": node_name, "name": export_name, "writable": is_writable });
    Ok(monitor.execute_ignoring_reply("block-export-add", arguments).await?)
}

/// Builds the arguments of `blockdev-add` for an export of the server at `socket_path`.
pub fn build_client_node(node_name: &str, socket_path: &Path, export_name: &str) -> Value {
    let server = json!({ "type": "unix", "path": socket_path });
    json!({ "driver": "nbd", "node-name": node_name, "server": server, "export": export_name, "discard": "unmap" })
}
