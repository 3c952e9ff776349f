//! Any list as CSV or JSON Lines, a page at a time.

use anyhow::Context;
use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;

use super::*;
use crate::{
    error::{Error, Result},
    text::storable,
};

#[derive(Clone, Copy, Default, PartialEq, Deserialize, strum::Display, ToSchema)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Format {
    #[default]
    Csv,
    Jsonl,
}

#[derive(Deserialize, ToSchema)]
pub struct Asked {
    #[serde(default)]
    format: Format,
}

pub const LISTS: [&str; 17] = [
    "sources",
    "targets",
    "routes",
    "channels",
    "members",
    "invitations",
    "api-keys",
    "allowed-addresses",
    "audit-log",
    "bulk-actions",
    "incidents",
    "events",
    "receipts",
    "dead-letters",
    "dismissals",
    "reconciliations",
    "missing-events",
];

type Row = Map<String, Value>;

pub(super) fn row(item: impl Serialize) -> Row {
    match serde_json::json!(item) {
        Value::Object(row) => row,
        _ => Row::new(),
    }
}

pub(super) async fn page_of(
    access: &Access,
    list: &str,
    filter: &[(String, String)],
    paging: &Paging,
) -> Result<Page<Row>> {
    macro_rules! rows {
        ($list:path) => {
            rows!(|access, _: &NoFilter, paging| $list(access, paging), filtered)
        };
        ($list:expr, filtered) => {
            $list(access, &input::from_pairs(filter.iter().cloned())?, paging).await?.map(row)
        };
    }
    Ok(match list {
        "receipts" => rows!(log::receipts, filtered),
        "events" => rows!(events::list, filtered),
        "dead-letters" => rows!(dead_letters::list, filtered),
        "dismissals" => rows!(statements::dismissals, filtered),
        "reconciliations" => rows!(reconciliation::runs, filtered),
        "missing-events" => rows!(missing::list, filtered),
        "incidents" => rows!(incidents::list, filtered),
        "sources" => rows!(sources::list),
        "targets" => rows!(targets::list),
        "routes" => rows!(routes::list),
        "channels" => rows!(channels::list),
        "bulk-actions" => rows!(bulk::list),
        "members" => rows!(members::list),
        "invitations" => rows!(members::invitations),
        "api-keys" => rows!(api_keys::list),
        "allowed-addresses" => rows!(allowances::list),
        "audit-log" => rows!(audit::list),
        _ => return Err(Error::NotFound("list")),
    })
}

/// `query` holds the format and the list's own filter. A refusal comes before any bytes do.
pub async fn open(
    access: &Access,
    list: &str,
    query: &str,
) -> Result<(Format, impl Stream<Item = Result<Bytes>> + use<>)> {
    let (format, filter): (Vec<_>, Vec<_>) =
        form_urlencoded::parse(query.as_bytes()).into_owned().partition(|(name, _)| name == "format");
    let Asked { format } = input::from_pairs(format.into_iter().map(|(name, value)| (name, value.to_lowercase())))?;
    if access.is_guest {
        return Err(Error::Forbidden("The host's staff can look things up, and cannot export them.".into()));
    }
    // A search term may be personal data.
    let shown =
        filter.iter().map(|(name, value)| if name == "q" { "a search".into() } else { format!("{name}={value}") });
    let (shown, owned, name) = (shown.collect::<Vec<_>>().join(", "), access.clone(), list.to_owned());
    let pages = pages(format, async move |paging| page_of(&owned, &name, &filter, &paging).await).await?;
    audit::record(access, "list.export", list, storable(shown.as_bytes(), 500)).await?;
    Ok((format, pages))
}

/// Every page of a list, encoded. The first is read at once.
pub(super) async fn pages<F: AsyncFn(Paging) -> Result<Page<Row>>>(
    format: Format,
    read: F,
) -> Result<impl Stream<Item = Result<Bytes>> + use<F>> {
    let first = read(Paging::largest(None)).await?;
    let pages =
        stream::try_unfold((read, Some(first), None), async |(read, at_hand, cursor): (F, _, Option<String>)| {
            let Page { data, next_cursor } = match at_hand {
                Some(page) => page,
                None if cursor.is_some() => read(Paging::largest(cursor)).await?,
                None => return Ok(None),
            };
            Ok(Some((data, (read, None, next_cursor))))
        });
    let mut columns = Vec::new();
    let encode = move |rows: Result<Vec<Row>>| match format {
        Format::Csv => Ok(as_csv(&rows?, &mut columns)?),
        Format::Jsonl => {
            Ok(rows?.into_iter().map(|row| format!("{}\n", Value::Object(row))).collect::<String>().into())
        }
    };
    Ok(pages.map(encode))
}

/// The first row names the columns. The byte order mark tells a spreadsheet that it is UTF-8.
fn as_csv(rows: &[Row], columns: &mut Vec<String>) -> anyhow::Result<Bytes> {
    let first = rows.first().filter(|_| columns.is_empty());
    let mut writer = csv::Writer::from_writer(Vec::from(if first.is_some() { "\u{feff}" } else { "" }));
    if let Some(first) = first {
        columns.extend(first.keys().cloned());
        writer.write_record(&*columns)?;
    }
    for row in rows {
        writer.write_record(columns.iter().map(|column| row.get(column).map_or_default(cell)))?;
    }
    Ok(writer.into_inner().ok().context("writing to memory")?.into())
}

/// An apostrophe goes before text that a spreadsheet would run as a formula, or round as a number or a date.
fn cell(value: &Value) -> String {
    let Value::String(text) = value else { return if value.is_null() { String::new() } else { value.to_string() } };
    let is_numeric =
        text.contains(|c: char| c.is_ascii_digit()) && text.chars().all(|c| "0123456789.,:/%eE+- ".contains(c));
    let is_formula = text.starts_with(['\t', '\r', '\n']) || text.trim_start().starts_with(['=', '+', '-', '@', '\'']);
    // A spreadsheet that splits at semicolons starts a cell after one.
    let text = ["=", "+", "-", "@"]
        .iter()
        .fold(text.clone(), |text, sign| text.replace(&format!(";{sign}"), &format!(";'{sign}")));
    if is_numeric || is_formula { format!("'{text}") } else { text }
}
