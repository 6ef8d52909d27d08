//! Detects and validates the format of a disk image. Probing is safe, because the guest never writes to the image.

use std::fs::File;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, ensure};

use super::foreign_format::{HEADER_BYTES, SECTOR_BYTES, check_footer, check_header};
use super::qcow2::{self, Header, parse_table_entries};
use crate::qemu::block::Format;

const EMPTY_MESSAGE: &str = "the disk image is empty";
const READ_FAILED_MESSAGE: &str = "cannot read the disk image";
const TRUNCATED_MESSAGE: &str = "the disk image is corrupt: the qcow2 file is truncated";
const EXTERNAL_DATA_FILE_FEATURE: u64 = 1 << 2;
const EXTENDED_L2_FEATURE: u64 = 1 << 4;
const COMPRESSED_FLAG: u64 = 1 << 62;
const OFFSET_MASK: u64 = 0x00ff_ffff_ffff_fe00;
/// Enough for 64 TiB with the default cluster size.
const MAX_L1_ENTRIES: u64 = 1 << 17;

/// Returns the format of `image` and its virtual size in bytes.
pub fn inspect_image(image: &File) -> Result<(Format, u64)> {
    let file_bytes = image.metadata()?.len();
    ensure!(file_bytes > 0, EMPTY_MESSAGE);
    let leading_bytes = read_range(image, 0, file_bytes.min(HEADER_BYTES as u64)).context(READ_FAILED_MESSAGE)?;
    check_header(&leading_bytes)?;
    if !leading_bytes.starts_with(qcow2::MAGIC) {
        let footer_bytes = file_bytes.min(SECTOR_BYTES as u64);
        let footer = read_range(image, file_bytes - footer_bytes, footer_bytes).context(READ_FAILED_MESSAGE)?;
        check_footer(&leading_bytes, &footer, file_bytes)?;
        return Ok((Format::Raw, file_bytes));
    }
    let header = Header::parse(&leading_bytes).context(TRUNCATED_MESSAGE)?;
    check_qcow2_header(&header)?;
    check_qcow2_length(image, &header, file_bytes)?;
    Ok((Format::Qcow2, header.virtual_size_bytes))
}

fn check_qcow2_header(header: &Header) -> Result<()> {
    ensure!(header.backing_file_offset == 0, "the disk image refers to a backing file");
    ensure!(
        header.incompatible_features & EXTERNAL_DATA_FILE_FEATURE == 0,
        "the disk image refers to an external data file"
    );
    ensure!(header.encryption_method == 0, "the disk image is encrypted");
    ensure!(header.virtual_size_bytes > 0, EMPTY_MESSAGE);
    ensure!(
        (9..=21).contains(&header.cluster_bits),
        "the disk image is corrupt: cluster_bits {} in the qcow2 header is not between 9 and 21",
        header.cluster_bits
    );
    ensure!(
        header.l1_entry_count <= MAX_L1_ENTRIES,
        "the disk image is corrupt: l1_size {} in the qcow2 header exceeds {MAX_L1_ENTRIES}",
        header.l1_entry_count
    );
    Ok(())
}

/// Detects truncation, as QEMU would read missing clusters as zeros. A qcow2 file grows at its end, so only the L2
/// table with the highest offset is checked.
fn check_qcow2_length(image: &File, header: &Header, file_bytes: u64) -> Result<()> {
    let l1_table = read_range(image, header.l1_table_offset, header.l1_entry_count * 8).context(TRUNCATED_MESSAGE)?;
    let Some(last_l2_offset @ 1..) = parse_table_entries(&l1_table).map(|entry| entry & OFFSET_MASK).max() else {
        return Ok(());
    };
    let l2_table = read_range(image, last_l2_offset, 1 << header.cluster_bits).context(TRUNCATED_MESSAGE)?;
    let words_per_entry = if header.incompatible_features & EXTENDED_L2_FEATURE == 0 { 1 } else { 2 };
    let compressed_offset_mask = (1 << (70 - header.cluster_bits)) - 1;
    let get_cluster_offset =
        |entry| entry & if entry & COMPRESSED_FLAG == 0 { OFFSET_MASK } else { compressed_offset_mask };
    let mut entries = parse_table_entries(&l2_table).step_by(words_per_entry);
    ensure!(entries.all(|entry| get_cluster_offset(entry) < file_bytes), TRUNCATED_MESSAGE);
    Ok(())
}

/// Rejects a raw `image` without a boot sector, on which the firmware would wait indefinitely.
pub fn check_bootable(image: &File) -> Result<()> {
    let (format, _) = inspect_image(image)?;
    ensure!(
        format == Format::Qcow2 || has_boot_sector(image),
        "the disk image is not qcow2, and has no partition table or boot sector"
    );
    Ok(())
}

pub fn has_boot_sector(raw_disk: &File) -> bool {
    read_range(raw_disk, 510, 2).is_some_and(|signature| signature == [0x55, 0xaa])
}

fn read_range(image: &File, offset: u64, byte_count: u64) -> Option<Vec<u8>> {
    let mut content = vec![0; byte_count.try_into().ok()?];
    image.read_exact_at(&mut content, offset).ok()?;
    Some(content)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Inspects an image with a header, two tables and one data cluster of 512 bytes each. `patch` sets one byte.
    fn inspect_patched_qcow2(patch: (u64, u8)) -> Result<(Format, u64)> {
        let image = tempfile::tempfile()?;
        image.set_len(2048)?;
        image.write_all_at(qcow2::MAGIC, 0)?;
        for (offset, byte) in [(7, 3), (23, 9), (29, 1), (39, 1), (46, 2), (518, 4), (1030, 6), patch] {
            image.write_all_at(&[byte], offset)?;
        }
        inspect_image(&image)
    }

    #[test]
    fn the_reported_size_is_the_virtual_size() {
        assert_eq!(inspect_patched_qcow2((29, 2)).unwrap(), (Format::Qcow2, 2 << 16));
        assert_eq!(inspect_patched_qcow2((0, 0)).unwrap(), (Format::Raw, 2048));
    }

    #[test]
    fn an_unsupported_format_is_rejected_by_name() {
        assert!(inspect_patched_qcow2((7, 1)).unwrap_err().to_string().contains("a qcow (version 1) image"));
        for (offset, magic, expected_message) in [(0, "KDMV", "a VMDK image"), (1536, "conectix", "a VHD image")] {
            let image = tempfile::tempfile().unwrap();
            image.set_len(2048).and_then(|()| image.write_all_at(magic.as_bytes(), offset)).unwrap();
            assert!(inspect_image(&image).unwrap_err().to_string().contains(expected_message));
            assert!(check_bootable(&image).unwrap_err().to_string().contains(expected_message));
        }
    }

    #[test]
    fn an_image_that_is_not_self_contained_is_rejected() {
        let invalid_headers =
            [((15, 1), "backing"), ((79, 4), "data file"), ((35, 2), "encrypted"), ((23, 99), "header")];
        let offsets_past_eof = [((46, 8), "truncated"), ((518, 8), "truncated"), ((1030, 8), "truncated")];
        for (patch, expected_message) in invalid_headers.into_iter().chain(offsets_past_eof) {
            assert!(inspect_patched_qcow2(patch).unwrap_err().to_string().contains(expected_message), "{patch:?}");
        }
    }
}
