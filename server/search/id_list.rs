//! Reads a list of ids, as a person pastes it or a spreadsheet saves it. Pure.

use std::collections::HashSet;

use super::terms::{bare, normal};

pub const MOST_IDS: usize = 10_000;
/// A title and the like may come before the row of names.
const ROWS_BEFORE_NAMES: usize = 10;
/// Names of the column to take, best first. Failing these, it is the only one that ends in `id`.
const NAMES: [&str; 6] = ["providereventid", "eventid", "deliveryid", "guid", "id", "ids"];

#[derive(Debug, PartialEq)]
pub struct IdList {
    pub column: Option<String>,
    /// In order, each once.
    pub ids: Vec<String>,
}

/// A row's line, and its cells.
type Row = (u64, Vec<String>);

pub fn read(bytes: &[u8], column: Option<&str>) -> Result<IdList, String> {
    let text = encoding_rs::UTF_8.decode(bytes).0.replace("\r\n", "\n").replace('\r', "\n");
    if text.contains('\0') {
        return Err("is not text; save it as CSV".into());
    }
    let cells = |rows: &Vec<Row>| rows.iter().map(|(_, cells)| usize::from(cells.len() > 1)).sum::<usize>();
    let rows = (*b",;\t").map(|separator| rows_of(&text, separator)).into_iter().max_by_key(cells).unwrap_or_default();
    let filled = |(_, cells): &Row| cells.iter().filter(|cell| !cell.is_empty()).count();
    let (column, cells): (_, Vec<(u64, &String)>) = match named_column(&rows, column) {
        Some((row, at)) => {
            let (name, below) = (&rows[row].1[at], rows[row + 1..].iter());
            let cells = below.filter_map(|(line, cells)| Some((*line, cells.get(at)?)));
            (Some(name.clone()), cells.filter(|(_, cell)| *cell != name).collect())
        }
        None if column.is_none() && (rows.len() == 1 || rows.iter().all(|row| filled(row) == 1)) => {
            (None, rows.iter().flat_map(|(line, cells)| cells.iter().map(move |cell| (*line, cell))).collect())
        }
        None => {
            let widest = rows.iter().take(ROWS_BEFORE_NAMES).rev().max_by_key(|row| filled(row));
            let names: Vec<_> =
                widest.iter().flat_map(|(_, cells)| cells).take(20).map(|name| format!("{name:.40}")).collect();
            return Err(format!("name the column that has the ids, one of: {}", names.join(", ")));
        }
    };
    if let Some((line, cell)) = cells.iter().find(|(_, cell)| is_rounded(cell)) {
        return Err(format!(
            "line {line} has {cell}, an id that a spreadsheet has rounded; import that column as text"
        ));
    }
    let mut seen = HashSet::new();
    let ids = cells.into_iter().map(|(_, cell)| cell.clone()).filter(|id| !id.is_empty() && seen.insert(normal(id)));
    match ids.collect::<Vec<_>>() {
        ids if ids.is_empty() => Err("has no ids in it".into()),
        ids if ids.len() > MOST_IDS => Err(format!("has {} ids, and the limit is {MOST_IDS}", ids.len())),
        ids => Ok(IdList { column, ids }),
    }
}

/// Those that are not empty.
fn rows_of(text: &str, separator: u8) -> Vec<Row> {
    let mut reader = csv::ReaderBuilder::new();
    let reader = reader.delimiter(separator).has_headers(false).flexible(true).from_reader(text.as_bytes());
    // `="0123"` and `'0123` are how a number is kept as text.
    let clean = |cell: &str| bare(cell.trim().trim_start_matches('=')).to_owned();
    let row = |record: csv::StringRecord| {
        (record.position().map_or(0, csv::Position::line), record.iter().map(clean).collect())
    };
    let is_content = |(_, cells): &Row| cells.iter().any(|cell| !cell.is_empty()) && !cells[0].starts_with("sep=");
    reader.into_records().flatten().map(row).filter(is_content).collect()
}

/// The row of names, and the place in it of the column to take.
fn named_column(rows: &[Row], wanted: Option<&str>) -> Option<(usize, usize)> {
    let plain = |name: &str| name.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
    rows.iter().take(ROWS_BEFORE_NAMES).enumerate().find_map(|(row, (_, cells))| {
        let find = |name: &str| cells.iter().position(|cell| plain(cell) == plain(name));
        let is_id = |cell: &String| [" id", "_id", "-id"].iter().any(|end| cell.to_lowercase().ends_with(end));
        // Such as "Order number", over a single column.
        let is_heading = |cell: &String| cell.contains(' ') && !cell.contains(|c: char| c.is_ascii_digit());
        let heading =
            || (rows.len() > 1 && rows.iter().all(|(_, cells)| cells.len() == 1) && is_heading(&cells[0])).then_some(0);
        let the_only = || cells.iter().position(is_id).filter(|_| cells.iter().filter(|cell| is_id(cell)).count() == 1);
        Some((row, wanted.map_or_else(|| NAMES.into_iter().find_map(find).or_else(the_only).or_else(heading), find)?))
    })
}

/// Such as 8.20983E+17.
fn is_rounded(cell: &str) -> bool {
    cell.to_uppercase().contains("E+") && cell.replace(',', ".").parse::<f64>().is_ok()
}
