//! Text made from strangers' bytes, and text made for people.

use std::time::Duration;

/// At most `limit` of the bytes, as text that either database stores: PostgreSQL refuses NUL.
pub fn storable(bytes: &[u8], limit: usize) -> String {
    String::from_utf8_lossy(bytes.get(..limit).unwrap_or(bytes)).replace('\0', "\u{fffd}")
}

/// "4,000"
pub fn number(n: i64) -> String {
    let digits = n.unsigned_abs().to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    format!("{}{}", if n < 0 { "-" } else { "" }, groups.join(","))
}

/// "1 event", "4,000 deliveries"
pub fn count(n: i64, noun: &str) -> String {
    match noun.strip_suffix("ry") {
        _ if n == 1 => format!("1 {noun}"),
        Some(stem) => format!("{} {stem}ries", number(n)),
        None => format!("{} {noun}s", number(n)),
    }
}

/// A duration in its largest unit, rounded: "45 seconds", "3 days".
pub fn span(duration: Duration) -> String {
    let seconds = i64::try_from(duration.as_secs()).unwrap_or(i64::MAX);
    let units = [(86_400, "day"), (3600, "hour"), (60, "minute")];
    let fits = |(size, _): &(i64, &str)| seconds >= 2 * size || seconds == *size;
    let (size, unit) = units.into_iter().find(fits).unwrap_or((1, "second"));
    count(seconds.saturating_add(size / 2) / size, unit)
}

/// A limit that is a whole number of its unit: "256 KiB", "8 MiB".
pub fn size(bytes: usize) -> String {
    if bytes < 1 << 20 { format!("{} KiB", bytes >> 10) } else { format!("{} MiB", bytes >> 20) }
}

pub fn without_bom(bytes: &[u8]) -> &[u8] {
    bytes.trim_prefix("\u{feff}".as_bytes())
}
