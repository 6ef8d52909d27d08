//! Kubernetes quantities.

/// Parses a quantity in the API server's canonical form, which has an integer mantissa, and rounds it up to MiB.
/// Returns `None` if it is malformed or exceeds `i64::MAX` bytes.
pub fn parse_mib(quantity: &str) -> Option<u64> {
    let (mantissa, suffix) = quantity.split_at(quantity.find(|c: char| !c.is_ascii_digit()).unwrap_or(quantity.len()));
    let find_index = |suffixes: &[&str]| (0..).zip(suffixes).find(|(_, name)| **name == suffix).map(|(index, _)| index);
    let (base, exponent): (u128, i32) = if let Some(index) = find_index(&["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]) {
        (1024, index)
    } else if let Some(index) = find_index(&["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]) {
        (1000, index - 3)
    } else {
        (10, suffix.strip_prefix(['e', 'E'])?.parse().ok()?)
    };
    let (mantissa, factor) = (mantissa.parse::<u128>().ok()?, base.checked_pow(exponent.unsigned_abs())?);
    let size_bytes = if exponent < 0 { mantissa.div_ceil(factor) } else { mantissa.checked_mul(factor)? };
    Some(i64::try_from(size_bytes).ok()?.unsigned_abs().div_ceil(1 << 20))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_are_rounded_up_to_mib() {
        for (quantity, expected_mib) in [
            ("1", Some(1)),
            ("1048577", Some(2)),
            ("1536Mi", Some(1536)),
            ("2Gi", Some(2048)),
            ("1G", Some(954)),
            ("1e9", Some(954)),
            ("1181116006400m", Some(1127)),
            ("8Ei", None),
            ("1e40", None),
            ("Gi", None),
            ("1GB", None),
        ] {
            assert_eq!(parse_mib(quantity), expected_mib, "{quantity}");
        }
    }
}
