//! SQL that is written once and runs on both databases. All that differs between them is here.
//!
//! Parameters are `?`. These words stand for what each database spells its own way:
//!
//! - `@rows`: a table `r` of the [`Rows`] given, sent as arrays to PostgreSQL and as JSON to SQLite.
//! - `@now`: the database's clock, in Unix milliseconds.
//! - `source_id = @key … ORDER BY @ASC` or `@DESC`: one source's rows by id. It is written so that PostgreSQL has to
//!   use the index that starts with the source, rather than gamble on filtering the primary key.
//! - `@lock`, `@skip_locked`: row locks, which SQLite's single writer does not need.

pub mod chain;
pub mod index;
mod rows;

use std::fmt::Write;

use sea_orm::{
    ConnectionTrait, DbBackend, DbErr, EntityName, FromQueryResult, IsolationLevel, ModelTrait, QueryResult, Statement,
    TryGetableMany, Value,
};

pub use self::rows::Rows;

/// `sql!("SELECT … WHERE id = ?", id)`
macro_rules! sql {
    ($text:expr $(, $value:expr)* $(,)?) => {
        $crate::ledger::dialect::Sql::new($text, vec![$($value.into()),*])
    };
}
pub(crate) use sql;

/// The word, PostgreSQL's spelling, SQLite's.
const SPELLINGS: [(&str, &str, &str); 6] = [
    ("@now", "(extract(epoch FROM clock_timestamp()) * 1000)::bigint", "CAST(unixepoch('subsec') * 1000 AS INTEGER)"),
    ("@key", "ANY(ARRAY[r.key])", "r.key"),
    ("@ASC", "source_id, id", "id"),
    ("@DESC", "source_id DESC, id DESC", "id DESC"),
    ("@lock", "FOR NO KEY UPDATE", ""),
    ("@skip_locked", "FOR UPDATE SKIP LOCKED", ""),
];

#[derive(Clone)]
pub struct Sql {
    text: String,
    values: Vec<Value>,
    rows: Option<Rows>,
}

impl Sql {
    pub fn new(text: impl Into<String>, values: Vec<Value>) -> Self {
        Self { text: text.into(), values, rows: None }
    }

    /// Gives `@rows` its rows. With none, the statement is not run.
    pub fn with(self, rows: Rows) -> Self {
        Self { rows: Some(rows), ..self }
    }

    pub fn then(self, text: &str) -> Self {
        Self { text: format!("{} {text}", self.text), ..self }
    }

    /// Inserts the models. `then` may hold `ON CONFLICT` and `RETURNING`.
    pub fn insert<'a, M: ModelTrait + 'a>(models: impl IntoIterator<Item = &'a M>, then: &str) -> Self {
        let (rows, table) = (Rows::of(models), M::Entity::default().table_name());
        sql!(format!("INSERT INTO {table} ({}) SELECT * FROM @rows WHERE true {then}", rows.names())).with(rows)
    }

    /// For each of the rows, `columns` of the first few in `table`: one short index range apiece.
    /// `range` is `WHERE … ORDER BY … LIMIT …`, and may refer to `r`. The result is in no order.
    pub fn first_of_each(
        db: &impl ConnectionTrait,
        columns: &str,
        table: &str,
        range: &str,
        values: Vec<Value>,
    ) -> Self {
        let text = match db.get_database_backend() {
            DbBackend::Postgres => format!("SELECT {columns} FROM @rows, LATERAL (SELECT * FROM {table} {range}) AS t"),
            _ => format!(
                "SELECT {columns} FROM @rows CROSS JOIN {table} AS t WHERE t.id IN (SELECT id FROM {table} {range})"
            ),
        };
        Self::new(text, values)
    }

    /// A query with one row for each row of `table` that meets the condition for one of the rows.
    pub fn each_of_each(db: &impl ConnectionTrait, table: &str, condition: &str) -> String {
        match db.get_database_backend() {
            DbBackend::Postgres => {
                format!("SELECT 1 FROM @rows, LATERAL (SELECT FROM {table} WHERE {condition} OFFSET 0) AS t")
            }
            _ => format!("SELECT 1 FROM @rows CROSS JOIN {table} WHERE {condition}"),
        }
    }

    /// Stands for `= ANY` of the values. Unlike a join, it leaves the planner no plan but the index.
    pub fn among(db: &impl ConnectionTrait, ids: impl IntoIterator<Item = impl Into<i64>>) -> (&'static str, Value) {
        let ids: Vec<i64> = ids.into_iter().map(Into::into).collect();
        match db.get_database_backend() {
            DbBackend::Postgres => ("= ANY(?)", ids.into()),
            _ => ("IN (SELECT value FROM json_each(?))", format!("{ids:?}").into()),
        }
    }

    /// None if it has no rows to run on.
    fn render(self, backend: DbBackend) -> Option<(String, Vec<Value>)> {
        let Self { text, mut values, rows } = self;
        let text = SPELLINGS.iter().fold(text, |text, (word, postgres, sqlite)| {
            let spelling = if backend == DbBackend::Postgres { postgres } else { sqlite };
            if text.contains(word) { text.replace(word, spelling) } else { text }
        });
        let (Some(rows), Some((before, after))) = (rows, text.split_once("@rows")) else { return Some((text, values)) };
        let (table, its_values) = match backend {
            _ if rows.is_empty() => return None,
            DbBackend::Postgres => rows.for_postgres(),
            _ => rows.for_sqlite(),
        };
        let place = before.matches('?').count().min(values.len());
        values.splice(place..place, its_values);
        Some((format!("{before}{table}{after}"), values))
    }

    /// Returns the number of rows changed.
    pub async fn run(self, db: &impl ConnectionTrait) -> Result<u64, DbErr> {
        let Some((text, values)) = self.render(db.get_database_backend()) else { return Ok(0) };
        Ok(db.execute_raw(statement(db, text, values)).await?.rows_affected())
    }

    async fn results(self, db: &impl ConnectionTrait) -> Result<Vec<QueryResult>, DbErr> {
        let Some((text, values)) = self.render(db.get_database_backend()) else { return Ok(Vec::new()) };
        db.query_all_raw(statement(db, text, values)).await
    }

    /// Each row as a struct, by column name.
    pub async fn models<T: FromQueryResult>(self, db: &impl ConnectionTrait) -> Result<Vec<T>, DbErr> {
        self.results(db).await?.iter().map(|row| T::from_query_result(row, "")).collect()
    }

    /// Each row as a value or a tuple, by position.
    pub async fn tuples<T: TryGetableMany>(self, db: &impl ConnectionTrait) -> Result<Vec<T>, DbErr> {
        self.results(db).await?.iter().map(QueryResult::try_get_many_by_index).collect()
    }
}

/// Runs writes that do not read each other's results, in one round trip.
pub async fn run_all(db: &impl ConnectionTrait, writes: Vec<Sql>) -> Result<(), DbErr> {
    let Some((text, values)) = together(db.get_database_backend(), writes) else { return Ok(()) };
    db.execute_raw(statement(db, text, values)).await.map(drop)
}

/// As `run_all`, with a read of tables that the writes leave alone. `selected` is what follows its `SELECT`.
pub async fn run_all_and_select<T: TryGetableMany>(
    db: &impl ConnectionTrait,
    writes: Vec<Sql>,
    selected: Sql,
) -> Result<Vec<T>, DbErr> {
    let with = match db.get_database_backend() {
        DbBackend::Postgres => together(DbBackend::Postgres, writes),
        _ => run_all(db, writes).await.map(|()| None)?,
    };
    let (text, mut values) = with.unwrap_or(("SELECT".into(), Vec::new()));
    values.extend(selected.values);
    Sql { text: format!("{text} {}", selected.text), values, ..selected }.tuples(db).await
}

/// None if none of them has rows to run on. PostgreSQL's ends in a bare `SELECT`.
fn together(backend: DbBackend, writes: Vec<Sql>) -> Option<(String, Vec<Value>)> {
    let (texts, values): (Vec<_>, Vec<_>) = writes.into_iter().filter_map(|write| write.render(backend)).unzip();
    let text = match backend {
        _ if texts.is_empty() => return None,
        DbBackend::Postgres => {
            let steps: Vec<_> = texts.iter().enumerate().map(|(n, text)| format!("w{n} AS ({text})")).collect();
            format!("WITH {} SELECT", steps.join(", "))
        }
        _ => texts.join("; "),
    };
    Some((text, values.into_iter().flatten().collect()))
}

/// Keeps other processes out of whatever `name` guards until the transaction ends.
pub async fn exclude_others(transaction: &impl ConnectionTrait, name: &str) -> Result<(), DbErr> {
    if transaction.get_database_backend() == DbBackend::Postgres {
        sql!("SELECT pg_advisory_xact_lock(hashtext(?))", format!("hookledger {name}")).run(transaction).await?;
    }
    Ok(())
}

fn statement(db: &impl ConnectionTrait, mut text: String, values: Vec<Value>) -> Statement {
    let backend = db.get_database_backend();
    if backend == DbBackend::Postgres {
        text = text.split('?').enumerate().fold(String::new(), |mut numbered, (n, piece)| {
            _ = if n == 0 { write!(numbered, "{piece}") } else { write!(numbered, "${n}{piece}") };
            numbered
        });
    }
    Statement::from_sql_and_values(backend, text, values)
}

/// The level at which a transaction's reads all see one moment. On SQLite they always do.
pub fn one_moment(db: &impl ConnectionTrait) -> Option<IsolationLevel> {
    (db.get_database_backend() == DbBackend::Postgres).then_some(IsolationLevel::RepeatableRead)
}
