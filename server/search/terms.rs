//! What a request can be found by. Pure.
//!
//! Every value of a JSON or form body is a term, and so is each id-like word inside a longer value. A term is stored
//! as a hash with its tenant, so it matches whole or not at all. Changing what a term is changes the stored format.

use std::borrow::Cow;

use serde::de::IgnoredAny;

use crate::{
    display::tokens::{Tokens, is_json, unquoted},
    ids::{TenantId, Term},
    providers::hash,
    request::{FORM, Request},
    text::without_bom,
};

/// Bytes. A longer value is found only by the id-like words in it.
pub const LONGEST_VALUE: usize = 256;
/// JSON inside a string inside JSON, as SNS and Slack send it.
const DEEPEST_EMBEDDING: usize = 3;
/// A value that lies deeper is still found, but its path is cut short.
const LONGEST_PATH: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Extent {
    Whole,
    /// A word in a longer value. Masked roles do not search these.
    Word,
}

impl Term {
    pub fn new(tenant: TenantId, text: &str, extent: Extent) -> Self {
        Self(hash(&[&tenant.0.to_be_bytes(), normal(text).as_bytes()])).with(extent)
    }

    pub fn with(self, extent: Extent) -> Self {
        Self(self.0 & !1 | extent as i64)
    }
}

/// The text without what a ticket puts around an id: quotes, brackets, a `#` or a full stop.
pub fn bare(text: &str) -> &str {
    let is_padding = |c: char| is_blank(c) || "\"'`“”„‘’«»<>()[]".contains(c);
    let text = text.trim_start_matches(|c| is_padding(c) || c == '#');
    text.trim_prefix("mailto:").trim_end_matches(|c| is_padding(c) || ".,;:!?".contains(c))
}

fn is_blank(c: char) -> bool {
    c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}')
}

/// The one spelling of all that match each other.
pub fn normal(text: &str) -> String {
    let mut normal = bare(text).to_lowercase();
    normal.retain(|c| !is_blank(c));
    normal
}

/// A value, or a word of one, and the names that lead to it.
pub struct Found<'a> {
    pub path: &'a [&'a [u8]],
    pub text: &'a str,
    pub extent: Extent,
}

impl Found<'_> {
    pub fn term(&self, tenant: TenantId) -> Term {
        Term::new(tenant, self.text, self.extent)
    }
}

pub type Visit<'v> = &'v mut dyn FnMut(Found);

pub fn in_request(request: &Request, visit: Visit) {
    in_form(request.query().as_bytes(), visit);
    let body = request.readable_body();
    let body = without_bom(&body);
    match request.media_type().as_str() {
        _ if is_json(body) => in_json(body, &[], 0, visit),
        FORM => in_form(body, visit),
        "multipart/form-data" => {
            for (name, value) in request.parts() {
                in_value(str::from_utf8(&value).unwrap_or_default(), &[name.as_bytes()], 0, visit);
            }
        }
        _ => in_text(str::from_utf8(body).unwrap_or_default(), visit),
    }
}

pub fn in_text(text: &str, visit: Visit) {
    in_value(text, &[], 0, visit);
}

fn in_form(form: &[u8], visit: Visit) {
    for (name, value) in form_urlencoded::parse(form) {
        in_value(&value, &[name.as_bytes()], 0, visit);
    }
}

fn in_json(json: &[u8], around: &[&[u8]], depth: usize, visit: Visit) {
    // An object's entry holds the key last seen in it, and an array's stays empty.
    let (mut tokens, mut path, mut deeper) = (Tokens(json).peekable(), around.to_vec(), 0_usize);
    while let Some(token) = tokens.next() {
        match token {
            b"{" | b"[" if path.len() >= LONGEST_PATH => deeper += 1,
            b"}" | b"]" if deeper > 0 => deeper -= 1,
            b"{" | b"[" => path.push(b""),
            b"}" | b"]" => drop(path.pop()),
            b"," | b":" | b"true" | b"false" | b"null" => {}
            _ if tokens.peek().is_some_and(|next| *next == b":") => {
                let key = unquoted(token);
                path.last_mut().into_iter().for_each(|last| *last = key);
                // Some senders use ids or addresses as keys.
                if key.contains(&b'@')
                    || key.iter().filter(|byte| byte.is_ascii_digit()).count() > 3
                    || is_prefixed(key)
                {
                    in_value(&text_of(token), &path, depth, visit);
                }
            }
            _ => in_value(&text_of(token), &path, depth, visit),
        }
    }
}

fn text_of(token: &[u8]) -> Cow<'_, str> {
    let unescaped = token.contains(&b'\\').then(|| serde_json::from_slice(token).ok()).flatten();
    unescaped.map_or_else(|| String::from_utf8_lossy(unquoted(token)), Cow::Owned)
}

fn in_value(text: &str, path: &[&[u8]], depth: usize, visit: Visit) {
    let is_embedded = text.trim_start().starts_with(['{', '[']) && serde_json::from_str::<IgnoredAny>(text).is_ok();
    if is_embedded && depth < DEEPEST_EMBEDDING {
        return in_json(text.as_bytes(), path, depth + 1, visit);
    }
    let whole = bare(text);
    // Each time would be a term of its own, and nobody looks one up.
    let is_time = matches!(whole.as_bytes(), [_, _, _, _, b'-', _, _, b'-', _, _, b'T' | b' ', _, _, b':', ..]);
    if whole.is_empty() || (is_time && whole.len() < 36) {
        return;
    }
    if whole.len() <= LONGEST_VALUE {
        visit(Found { path, text: whole, extent: Extent::Whole });
    }
    let words = whole.split(|c: char| !c.is_alphanumeric() && !"_-.@+'".contains(c));
    for word in words.filter(|word| word.len() < whole.len()).map(bare).filter(|word| is_id_like(word.as_bytes())) {
        visit(Found { path, text: word, extent: Extent::Word });
    }
}

fn is_id_like(word: &[u8]) -> bool {
    (3..=LONGEST_VALUE).contains(&word.len())
        && (word.iter().any(|byte| byte.is_ascii_digit() || *byte == b'@') || is_prefixed(word))
}

/// Such as `cus_NffrFeUfNVxHib`, which may have no digit.
fn is_prefixed(word: &[u8]) -> bool {
    word.len() > 8 && word.contains(&b'_') && word.iter().any(u8::is_ascii_uppercase)
}
