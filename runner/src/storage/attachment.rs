//! Transfers an open disk from an attachment pod to a runner. The descriptor goes through the node agent, under a token
//! that the two pods exchange over mutual TLS.
//!
//! The runner keeps the TLS connection open while it uses the disk, so each end detects when its peer disconnects.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bellows_protocol::node_agent::DiskToken;
use bellows_protocol::qmp::wire;
use ring::rand::{SystemRandom, generate};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::time::timeout;

use crate::node_agent;
use crate::qemu::block::PvcDisk;

const OFFER_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize)]
struct Offer {
    pvc_name: String,
    disk: PvcDisk,
    token: DiskToken,
}

/// Runs in the attachment pod. Returns once the runner has released the disk.
pub async fn send_disk(
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    pvc_name: String,
    disk: PvcDisk,
    file: &File,
) -> Result<()> {
    let token = generate(&SystemRandom::new()).map_err(|_| anyhow!("getrandom failed"))?.expose();
    let agent_connection = node_agent::offer_disk(token, file).await?;
    wire::write_line(&mut stream, &Offer { pvc_name: pvc_name.clone(), disk, token }).await?;
    stream
        .read_u8()
        .await
        .with_context(|| format!("the runner did not acknowledge the descriptor of PVC {pvc_name}"))?;
    drop(agent_connection);
    wait_for_close(stream).await;
    Ok(())
}

/// Runs in the runner.
pub async fn receive_disk(
    stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
    expected_pvc_name: &str,
) -> Result<(PvcDisk, OwnedFd)> {
    let line = timeout(OFFER_TIMEOUT, wire::read_line(&mut BufReader::new(&mut *stream))).await;
    let line = line.with_context(|| format!("no disk was offered within {OFFER_TIMEOUT:?}"))??;
    let line =
        line.with_context(|| format!("the attachment pod disconnected before offering PVC {expected_pvc_name}"))?;
    let Offer { pvc_name, disk, token } = serde_json::from_slice(&line)?;
    ensure!(pvc_name == expected_pvc_name, "the pod serves PVC {pvc_name}, not {expected_pvc_name}");
    let descriptor = node_agent::take_disk(token).await?;
    stream.write_u8(0).await?;
    stream.flush().await?;
    Ok((disk, descriptor))
}

/// Neither end sends anything after the transfer.
pub async fn wait_for_close(mut stream: impl AsyncRead + Unpin) {
    let _ = stream.read_u8().await;
}
