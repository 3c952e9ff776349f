//! Values as people type them, made clean or refused by name.

use std::{fmt::Display, ops::RangeInclusive};

use serde::{Serialize, de::DeserializeOwned};
use url::Url;

use crate::{
    error::{Error, Result},
    text::without_bom,
};

const LONGEST_NAME: usize = 100;
const LONGEST_URL: usize = 2048;

/// One line of text, not empty.
pub fn line(field: &str, text: &str, longest: usize) -> Result<String> {
    match trim(text) {
        "" => Err(Error::invalid(field, "must not be empty")),
        text if text.chars().count() > longest => {
            Err(Error::invalid(field, format!("must be at most {longest} characters")))
        }
        text if text.contains(char::is_control) => {
            Err(Error::invalid(field, "must be one line, with no control characters"))
        }
        text => Ok(text.to_owned()),
    }
}

/// Drops what a copy and paste picks up around a value.
pub fn trim(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}'))
}

pub fn required<T>(field: &str, value: Option<T>) -> Result<T> {
    value.ok_or_else(|| Error::invalid(field, "is required"))
}

pub fn name(text: &str) -> Result<String> {
    line("name", text, LONGEST_NAME)
}

pub fn email(field: &str, text: &str) -> Result<String> {
    let address = line(field, text, 254)?.to_lowercase().parse::<lettre::Address>();
    Ok(address.map_err(|_| Error::invalid(field, "must be an e-mail address, such as ada@example.com"))?.to_string())
}

pub fn within<N: PartialOrd + Display>(field: &str, number: N, range: RangeInclusive<N>) -> Result<N> {
    if !range.contains(&number) {
        // A form may have asked for it in another unit.
        let unit = if field.ends_with("_seconds") { " seconds" } else { "" };
        return Err(Error::invalid(field, format!("must be from {} to {}{unit}", range.start(), range.end())));
    }
    Ok(number)
}

pub fn url(field: &str, text: &str) -> Result<Url> {
    let url = Url::parse(&line(field, text, LONGEST_URL)?).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let mut url =
        url.ok_or_else(|| Error::invalid(field, "must be a full URL that starts with https:// or http://"))?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err(Error::invalid(
            field,
            "must not hold a user name or password, because the URL is shown and logged",
        ));
    }
    url.set_fragment(None);
    Ok(url)
}

/// Reads JSON. No body at all is an empty object.
pub fn from_json<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let bytes = without_bom(bytes).trim_ascii();
    let malformed = |why: String| Error::Malformed(format!("The body must be a JSON object{why}."));
    let mut reader = serde_json::Deserializer::from_slice(match bytes {
        [] => b"{}",
        [b'{', ..] => bytes,
        _ => return Err(malformed(String::new())),
    });
    match serde_path_to_error::deserialize(&mut reader) {
        Ok(value) => reader.end().map(|()| value).map_err(|error| malformed(format!(": {error}"))),
        Err(error) if error.inner().is_data() => Err(name_the_field(error)),
        Err(error) => Err(malformed(format!(": {}", error.inner()))),
    }
}

/// The value with these of its fields replaced.
pub fn changed<T: Serialize + DeserializeOwned>(
    old: &T,
    named: serde_json::Map<String, serde_json::Value>,
) -> Result<T> {
    let mut fields = serde_json::json!(old);
    if let Some(fields) = fields.as_object_mut() {
        fields.extend(named);
    }
    serde_path_to_error::deserialize(fields).map_err(name_the_field)
}

/// Reads the pairs of a query or a form. A blank value is the same as none.
pub fn from_pairs<T: DeserializeOwned>(pairs: impl Iterator<Item = (impl AsRef<str>, impl AsRef<str>)>) -> Result<T> {
    let mut clean = form_urlencoded::Serializer::new(String::new());
    for (name, value) in pairs.filter(|(_, value)| !trim(value.as_ref()).is_empty()) {
        clean.append_pair(name.as_ref(), trim(value.as_ref()));
    }
    serde_path_to_error::deserialize(serde_html_form::Deserializer::from_bytes(clean.finish().as_bytes()))
        .map_err(name_the_field)
}

fn name_the_field(error: serde_path_to_error::Error<impl Display>) -> Error {
    let message = error.inner().to_string();
    let message = message.rsplit_once(" at line ").map_or(&*message, |(message, _)| message);
    // serde reports a missing field at its parent, and names it only in the text.
    match message.strip_circumfix("missing field `", '`') {
        Some(field) => Error::invalid(field, "is required"),
        None => Error::invalid(error.path().to_string(), message.replace("u32", "a whole number, 0 or more")),
    }
}
