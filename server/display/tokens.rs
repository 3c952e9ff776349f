//! Splits JSON into tokens without parsing it, so that a cut-off, malformed or very deep body can still be
//! shown, and no number is rounded.

pub struct Tokens<'a>(pub &'a [u8]);

impl<'a> Iterator for Tokens<'a> {
    type Item = &'a [u8];

    fn next(&mut self) -> Option<&'a [u8]> {
        let rest = self.0.trim_ascii_start();
        let ends_word = |byte: &u8| b"{}[]:,\"".contains(byte) || byte.is_ascii_whitespace();
        let length = match rest.first()? {
            b'"' => {
                let mut is_escaped = true;
                let closes = |byte: &u8| {
                    let was_escaped = is_escaped;
                    is_escaped = !was_escaped && *byte == b'\\';
                    !was_escaped && *byte == b'"'
                };
                rest.iter().position(closes).map(|end| end + 1)
            }
            first if ends_word(first) => Some(1),
            _ => rest.iter().position(ends_word),
        };
        let (token, rest) = rest.split_at(length.unwrap_or(rest.len()));
        self.0 = rest;
        Some(token)
    }
}

pub fn unquoted(token: &[u8]) -> &[u8] {
    token.trim_prefix(b"\"").trim_suffix(b"\"")
}

/// By its start alone: senders mislabel JSON, and some of it is malformed.
pub fn is_json(bytes: &[u8]) -> bool {
    matches!(Tokens(bytes).next(), Some(b"{" | b"["))
}
