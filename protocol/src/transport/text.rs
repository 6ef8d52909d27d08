//! Size limits for text that a guest, an image or a user controls, and that is embedded in a message.

/// The limit on one error message in a reply or in the state.
pub const MAX_ERROR_BYTES: usize = 1000;
/// Kubelet reads only the last 4096 bytes of a termination message. The other 96 are for its `Reason` prefix.
pub const MAX_TERMINATION_TEXT_BYTES: usize = 4000;

const ELLIPSIS: &str = " ... ";

/// Returns at most `max_bytes` of `text`. It omits the middle, as an error begins with the operation and ends with the
/// cause.
pub fn truncate_middle(text: &str, max_bytes: usize) -> String {
    if text.len() <= max_bytes {
        return text.into();
    }
    let half_bytes = max_bytes.saturating_sub(ELLIPSIS.len()) / 2;
    let (head_end_index, tail_start_index) =
        (text.floor_char_boundary(half_bytes), text.ceil_char_boundary(text.len() - half_bytes));
    [&text[..head_end_index], &ELLIPSIS[..ELLIPSIS.len().min(max_bytes)], &text[tail_start_index..]].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_text_keeps_both_ends_within_the_limit() {
        assert_eq!(truncate_middle("unchanged", 9), "unchanged");
        assert_eq!(truncate_middle("head-0123456789-tail", 13), "head ... tail");
        for max_bytes in 0..40 {
            assert!(truncate_middle(&"日本語".repeat(10), max_bytes).len() <= max_bytes);
        }
    }
}
