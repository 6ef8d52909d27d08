//! Images that exist only for tests and benchmarks, one for each kind of guest.

mod application_images;
mod boot_disk;
mod busybox_guests;
mod debian_cloud;
mod disks;
mod layers;

use anyhow::Result;

use super::kernel::Kernel;
use super::oci::Image;
use crate::cache::Cache;

pub fn build_test_images(cache: &Cache) -> Result<Vec<Image>> {
    let kernel = Kernel::fetch_cloud_kernel(cache)?;
    let mut images = vec![busybox_guests::build_neonvm_image(cache)?, disks::build_marked_kernel(cache, &kernel)?];
    images.extend(busybox_guests::build_firmware_images(cache, &kernel)?);
    images.extend(application_images::build_image_and_registry(cache)?);
    images.extend(disks::build_edge_case_images(cache)?);
    Ok(images)
}

pub fn build_slow_test_images(cache: &Cache) -> Result<Vec<Image>> {
    Ok(vec![application_images::build_postgres_image(cache)?, debian_cloud::build_image(cache)?])
}

pub fn build_benchmark_images(cache: &Cache) -> Result<Vec<Image>> {
    Ok(vec![
        disks::build_padded_disk(cache, "disk-20mb", 20)?,
        disks::build_padded_disk(cache, "disk-2gb", 2000)?,
        application_images::build_postgres_image(cache)?,
    ])
}
