//! The files of the last release, built from its commit for the upgrade test.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::cache::{self, Cache};
use crate::cluster::Cluster;
use crate::process::RunCommand;
use crate::progress::log_step;
use crate::{environment, image_store, workspace};

const RELEASE_COMMIT: &str = "9949e6a";

/// Loads the release's images on the nodes, and copies its chart package to [`environment::get_released_chart_path`].
pub fn load_release(cluster: &Cluster) -> Result<()> {
    for file_path in cache::list_recursively(&build_release(&cluster.cache)?)? {
        match file_path.extension().and_then(|extension| extension.to_str()) {
            Some("tar") => image_store::load_archive(cluster, &file_path)?,
            Some("tgz") => {
                cache::write_file(&environment::get_released_chart_path(cluster), cache::read_file(&file_path)?)?
            }
            _ => {}
        }
    }
    Ok(())
}

/// Returns the cache entry with the output of `cargo xtask dist` at `RELEASE_COMMIT`.
fn build_release(cache: &Cache) -> Result<PathBuf> {
    cache.get_or_create_entry("release", RELEASE_COMMIT, |output_directory| {
        log_step(format!("Building the release at commit {RELEASE_COMMIT}"));
        let mut git = Command::new("git");
        let source_archive = git.current_dir(workspace::get_root()).args(["archive", RELEASE_COMMIT]).capture_stdout();
        let source_archive = source_archive
            .with_context(|| format!("cannot read commit {RELEASE_COMMIT}; a shallow clone does not contain it"))?;
        let checkout_directory = output_directory.join("checkout");
        tar::Archive::new(source_archive.as_slice()).unpack(&checkout_directory)?;
        workspace::create_cargo_command()
            .current_dir(&checkout_directory)
            // Cargo identifies a workspace's crates by relative path, so two checkouts cannot share a target directory.
            .env("CARGO_TARGET_DIR", checkout_directory.join("target"))
            // The upgrade test does not measure performance, and opt-level 0 halves the build time.
            .env("CARGO_PROFILE_RELEASE_OPT_LEVEL", "0")
            .env("BELLOWS_CACHE", &cache.directory)
            .args(["xtask", "dist", "--output"])
            .arg(output_directory)
            .run_checked()?;
        Ok(fs::remove_dir_all(checkout_directory)?)
    })
}
