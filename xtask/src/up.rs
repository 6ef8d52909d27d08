//! Starts a cluster and installs this checkout's Bellows, skipping the steps that are up to date.

use std::thread;

use anyhow::Result;

use crate::cluster::{Cluster, IpFamily};
use crate::guest_images::{self, GuestImageSet};
use crate::progress::log_step;
use crate::{chart, environment, image_store, images, preflight};

#[derive(Default)]
pub struct Options {
    /// Whether a new cluster gets VM nodes.
    pub use_vm_nodes: bool,
    /// `None` accepts the family of a running cluster, and gives a new cluster the default.
    pub ip_family: Option<IpFamily>,
    /// The guest images to load, besides the fixtures.
    pub guest_images: Vec<GuestImageSet>,
}

/// Starts a cluster with the fixture images, without Bellows.
pub fn start_bare_cluster(cluster: &Cluster, options: &Options) -> Result<()> {
    preflight::check_host(&cluster.cache)?;
    let _lock = cluster.acquire_lock()?;
    start_cluster(cluster, options)?;
    cluster.boot_vm_nodes()?;
    cluster.wait_until_ready()
}

pub fn build_and_install(cluster: &Cluster, options: &Options) -> Result<()> {
    preflight::check_host(&cluster.cache)?;
    log_step("Building the programs");
    images::build_programs()?;
    install_last_build(cluster, options)
}

/// Starts a cluster, and installs the binaries of the last build.
pub fn install_last_build(cluster: &Cluster, options: &Options) -> Result<()> {
    preflight::check_host(&cluster.cache)?;
    let _lock = cluster.acquire_lock()?;
    let product_images = thread::scope(|scope| {
        let image_thread = scope.spawn(|| {
            let product_images = images::build_product_images(&cluster.cache)?;
            product_images.runner.unpack_layers(&environment::get_runner_root(cluster))?;
            anyhow::Ok(product_images)
        });
        start_cluster(cluster, options)?;
        image_thread.join().expect("the image build thread panicked")
    })?;
    image_store::load_images(cluster, &[&product_images.control_plane, &product_images.runner])?;
    cluster.boot_vm_nodes()?;
    cluster.wait_until_ready()?;
    chart::install_chart(cluster, &product_images)
}

fn start_cluster(cluster: &Cluster, options: &Options) -> Result<()> {
    cluster.start_machines(options.use_vm_nodes, options.ip_family)?;
    environment::write_script(cluster)?;
    let fixture_images = images::build_fixture_images(&cluster.cache)?;
    cluster.wait_for_containerd()?;
    image_store::load_images(cluster, &fixture_images.iter().collect::<Vec<_>>())?;
    options.guest_images.iter().try_for_each(|&image_set| guest_images::load_guest_images(cluster, image_set))
}

pub fn remove_cluster(cluster: &Cluster) -> Result<()> {
    let _lock = cluster.acquire_lock()?;
    cluster.remove_machines()?;
    environment::remove_directory(cluster)
}
