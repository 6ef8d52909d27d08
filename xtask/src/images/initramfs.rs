//! The guest's initramfs. It is uncompressed, because a guest copies faster than it decompresses.

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::files::Files;
use super::kernel::Kernel;
use crate::cache::{Cache, write_file};
use crate::debian::decompress_xz;

const MODULES: &[&str] = &[
    "virtio_pci",
    "virtio_console",
    "virtio_blk",
    "virtio_net",
    "virtio_mem",
    "virtio_balloon",
    "pvpanic-pci",
    "crc32c_generic",
    "ext4",
];

pub fn build_initramfs(cache: &Cache, kernel: &Kernel) -> Result<Vec<u8>> {
    Files::default()
        .add_binary("init", "bellows-guest")?
        .add_character_device("dev/console", 5, 1)
        .add_tree(format!("lib/modules/{}", kernel.release), &extract_modules(cache, kernel, MODULES)?)?
        .to_cpio()
}

/// Returns a directory with `module_names` and their dependencies, decompressed, and named to sort in load order.
pub fn extract_modules(cache: &Cache, kernel: &Kernel, module_names: &[&str]) -> Result<PathBuf> {
    cache.get_or_create_entry("modules", &format!("{} {module_names:?}", kernel.release), |directory| {
        for (index, module_path) in kernel.resolve_load_order(cache, module_names)?.iter().enumerate() {
            let file_stem = module_path
                .file_stem()
                .with_context(|| format!("{} has no file name", module_path.display()))?
                .display();
            write_file(&directory.join(format!("{index:02}-{file_stem}")), decompress_xz(module_path)?)?;
        }
        Ok(())
    })
}
