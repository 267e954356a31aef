//! The functions of the C library with which the libraries read their settings.

/// `isspace`
pub fn is_space(character: char) -> bool {
    character.is_ascii_whitespace() || character == '\x0b'
}

/// The number at the start of the text, and `None` if there is none. Without a `base`, `0x` or `0` gives it.
pub fn leading_integer(text: &str, base: Option<u32>) -> Option<i128> {
    let text = text.trim_start_matches(is_space);
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let after_hex_prefix = ["0x", "0X"].iter().find_map(|prefix| unsigned.strip_prefix(prefix));
    let (base, digits) = match (base, after_hex_prefix) {
        (Some(base), _) => (base, unsigned),
        (None, Some(digits)) if digits.starts_with(|digit: char| digit.is_ascii_hexdigit()) => (16, digits),
        (None, _) => (if unsigned.starts_with('0') { 8 } else { 10 }, unsigned),
    };
    let digits = digits.chars().map_while(|digit| digit.to_digit(base)).map(i128::from);
    let size = digits.reduce(|size, digit| size.saturating_mul(base.into()).saturating_add(digit))?;
    Some(if text.starts_with('-') { -size } else { size })
}

/// `(int) strtol(text, NULL, base)`, which for the base 10 is `atoi`.
#[expect(clippy::cast_possible_truncation, reason = "C truncates too")]
pub fn int(text: &str, base: Option<u32>) -> i32 {
    leading_integer(text, base).unwrap_or(0).clamp(i64::MIN.into(), i64::MAX.into()) as i32
}

/// The strings that `fgets` gives with a buffer of this size. A longer line comes in pieces, and a NUL ends a piece.
pub fn lines(bytes: &[u8], buffer_size: usize) -> impl Iterator<Item = &[u8]> {
    let pieces =
        bytes.split_inclusive(|&byte| byte == b'\n').flat_map(move |line| line.chunks(buffer_size - 1));
    pieces.filter_map(|piece| piece.split(|&byte| byte == 0).next())
}

/// The text before the first `mark` that follows white space.
pub fn before_comment(text: &str, mark: char) -> &str {
    let mut marks = text.match_indices(mark).map(|(at, _)| at);
    marks.find(|&at| text[..at].ends_with(is_space)).map_or(text, |at| &text[..at])
}
