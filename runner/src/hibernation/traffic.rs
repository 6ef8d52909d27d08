//! Observes the frames that are sent to the guest, and buffers them while it cannot receive them.

use std::future::poll_fn;
use std::os::fd::OwnedFd;
use std::task::Poll;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bellows_protocol::hibernation::Reason;
use bellows_shared::vm::Port;

use super::frames::{FrameClass, FrameClassifier};
use crate::machine::Launcher;
use crate::network::capture::{CaptureTap, GuestInterface};
use crate::network::tap::{self, VIRTIO_HEADER_BYTES};

/// A frame of the maximum size for segmentation offload, with its headers.
const MAX_FRAME_BYTES: usize = (64 << 10) + 64;
const MAX_BUFFERED_FRAMES: usize = 512;
const MAX_BUFFERED_BYTES: usize = 1 << 20;
/// More frames than this in a second are activity whatever their port, as in a download by the guest.
const MAX_IDLE_FRAMES_PER_SECOND: u32 = 100;

pub struct TrafficMonitor {
    /// Index 0 is the primary interface's capture tap.
    capture_taps: Vec<CaptureTap>,
    primary_queues: Vec<OwnedFd>,
    classifier: FrameClassifier,
    read_buffer: Vec<u8>,
    /// Each frame with its index in `capture_taps`.
    buffered_frames: Vec<(usize, Vec<u8>)>,
}

impl TrafficMonitor {
    pub async fn new(launcher: &Launcher, ports: Vec<Port>) -> Result<Self> {
        Ok(Self {
            capture_taps: vec![CaptureTap::open(GuestInterface::new_primary(launcher.description.nic.mac)).await?],
            primary_queues: launcher.clone_tap_queues()?,
            classifier: FrameClassifier::new(ports),
            read_buffer: vec![0; MAX_FRAME_BYTES],
            buffered_frames: Vec::new(),
        })
    }

    /// Must not be called while frames are buffered.
    pub async fn set_extra_interfaces(&mut self, interfaces: Vec<GuestInterface>) -> Result<()> {
        self.capture_taps
            .retain(|tap| tap.interface.extra_interface_index.is_none() || interfaces.contains(&tap.interface));
        for interface in interfaces {
            if self.capture_taps.iter().all(|tap| tap.interface != interface) {
                self.capture_taps.push(CaptureTap::open(interface).await?);
            }
        }
        Ok(())
    }

    /// Makes the capture taps drop their copies of the frames, and discards what they have queued.
    pub fn disable_capture(&mut self) {
        self.set_capture_enabled(false);
        for tap in &self.capture_taps {
            while tap.try_read_frame(&mut self.read_buffer).is_some() {}
        }
        self.classifier.clear_connections();
    }

    fn set_capture_enabled(&self, is_enabled: bool) {
        if let Err(error) = self.capture_taps.iter().try_for_each(|tap| tap.set_enabled(is_enabled)) {
            tracing::warn!("cannot set the MAC filter of a capture tap device: {error}");
        }
    }

    /// Enables the capture, and returns once the running guest has traffic.
    pub async fn wait_for_activity(&mut self) {
        self.set_capture_enabled(true);
        let (mut window_start, mut frame_count) = (Instant::now(), 0);
        loop {
            let (tap_index, frame_bytes) = self.read_frame().await;
            match self.classify_frame(tap_index, frame_bytes) {
                FrameClass::ListedPort | FrameClass::Ssh => return,
                FrameClass::OtherUnicast if window_start.elapsed() >= Duration::from_secs(1) => {
                    (window_start, frame_count) = (Instant::now(), 1);
                }
                FrameClass::OtherUnicast if frame_count == MAX_IDLE_FRAMES_PER_SECOND => return,
                FrameClass::OtherUnicast => frame_count += 1,
                FrameClass::NeedsReply(_) | FrameClass::Ignored => {}
            }
        }
    }

    /// Stops the delivery of frames on the primary interface, until [`Self::release_frames`]. A QEMU that starts or
    /// loads would discard some of them.
    pub fn intercept_frames(&self) -> Result<()> {
        self.set_capture_enabled(true);
        tap::set_drop_filter(&self.primary_queues[0], true).context("cannot set the MAC filter of the tap device")
    }

    /// Prepares the primary interface for a new QEMU.
    pub fn reset_queues(&self) -> Result<()> {
        self.primary_queues.iter().try_for_each(tap::reset_queue).context("cannot attach a queue of the tap device")
    }

    /// Answers for the guest until a frame must wake it, and buffers that frame. Cancel-safe.
    pub async fn wait_for_waking_frame(&mut self, wakes_on_connection: bool) -> Reason {
        loop {
            let (tap_index, frame_bytes) = self.read_frame().await;
            let reason = match self.reply_to_frame(tap_index, frame_bytes) {
                Some(FrameClass::Ssh) => Reason::Session,
                Some(FrameClass::ListedPort) if wakes_on_connection => Reason::Traffic,
                _ => continue,
            };
            self.buffer_frame(tap_index, frame_bytes);
            return reason;
        }
    }

    /// Answers for a guest that is about to run, and buffers its other frames.
    pub async fn buffer_frames(&mut self) -> ! {
        loop {
            let (tap_index, frame_bytes) = self.read_frame().await;
            self.reply_or_buffer_frame(tap_index, frame_bytes);
        }
    }

    /// Resumes the delivery of frames, starting with the buffered ones.
    pub fn release_frames(&mut self) -> Result<()> {
        tap::set_drop_filter(&self.primary_queues[0], false)
            .context("cannot clear the MAC filter of the tap device")?;
        self.set_capture_enabled(false);
        for tap_index in 0..self.capture_taps.len() {
            while let Some(frame_bytes) = self.capture_taps[tap_index].try_read_frame(&mut self.read_buffer) {
                self.reply_or_buffer_frame(tap_index, frame_bytes);
            }
        }
        for (tap_index, frame) in std::mem::take(&mut self.buffered_frames) {
            if let Err(error) = self.capture_taps[tap_index].replay_frame(&frame) {
                tracing::warn!("cannot replay a frame of {} bytes: {error}", frame.len());
            }
        }
        self.classifier.clear_connections();
        Ok(())
    }

    /// Reads a frame into `read_buffer`, and returns its tap's index and its length.
    async fn read_frame(&mut self) -> (usize, usize) {
        poll_fn(|context| {
            let mut results = self.capture_taps.iter().enumerate().map(|(tap_index, tap)| {
                tap.poll_read_frame(context, &mut self.read_buffer).map(|frame_bytes| (tap_index, frame_bytes))
            });
            results.find(Poll::is_ready).unwrap_or(Poll::Pending)
        })
        .await
    }

    fn classify_frame(&mut self, tap_index: usize, frame_bytes: usize) -> FrameClass {
        let frame = self.read_buffer.get(VIRTIO_HEADER_BYTES..frame_bytes).unwrap_or_default();
        self.classifier.classify_frame(&self.capture_taps[tap_index].interface, frame, Instant::now())
    }

    /// Returns the frame's class, unless it was answered or is ignored.
    fn reply_to_frame(&mut self, tap_index: usize, frame_bytes: usize) -> Option<FrameClass> {
        let send_result = match self.classify_frame(tap_index, frame_bytes) {
            FrameClass::NeedsReply(reply) if tap_index == 0 => tap::write_frame(&self.primary_queues[0], &reply),
            FrameClass::NeedsReply(reply) => self.capture_taps[tap_index].send_to_network(&reply),
            FrameClass::Ignored => Ok(()),
            frame_class => return Some(frame_class),
        };
        if let Err(error) = send_result {
            tracing::debug!("cannot send a reply for the guest: {error:#}");
        }
        None
    }

    fn reply_or_buffer_frame(&mut self, tap_index: usize, frame_bytes: usize) {
        if self.reply_to_frame(tap_index, frame_bytes).is_some() {
            self.buffer_frame(tap_index, frame_bytes);
        }
    }

    fn buffer_frame(&mut self, tap_index: usize, frame_bytes: usize) {
        let buffered_bytes: usize = self.buffered_frames.iter().map(|(_, frame)| frame.len()).sum();
        if self.buffered_frames.len() < MAX_BUFFERED_FRAMES && buffered_bytes + frame_bytes <= MAX_BUFFERED_BYTES {
            self.buffered_frames.push((tap_index, self.read_buffer[..frame_bytes].into()));
        }
    }
}
