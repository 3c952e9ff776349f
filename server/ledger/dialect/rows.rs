//! Many rows as the parameters of one statement, in the form that each database reads best.

use std::cell::RefCell;

use sea_orm::{ColumnTrait, EntityTrait, IdenStatic, Iterable, ModelTrait, Value};
use serde::{Serialize, Serializer};

#[derive(Clone)]
pub struct Rows {
    /// Each name, and whether it can be NULL. In one that can, PostgreSQL stores empty text and bytes as NULL.
    columns: Vec<(&'static str, bool)>,
    values: Vec<Value>,
}

impl Rows {
    pub fn new<const N: usize>(names: [&'static str; N], rows: impl IntoIterator<Item = [Value; N]>) -> Self {
        Self { columns: names.map(|name| (name, false)).into(), values: rows.into_iter().flatten().collect() }
    }

    /// Without the columns that are NULL in every row, which are often a third of them.
    pub(super) fn of<'a, M: ModelTrait + 'a>(models: impl IntoIterator<Item = &'a M>) -> Self {
        let models: Vec<_> = models.into_iter().collect();
        let columns = <M::Entity as EntityTrait>::Column::iter().map(|column| (column, column.def().is_null()));
        let is_used =
            |(column, nullable): &(_, bool)| !nullable || models.iter().any(|model| model.get(*column).is_some());
        let columns: Vec<_> = columns.filter(is_used).collect();
        let mut values = Vec::with_capacity(models.len() * columns.len());
        models.iter().for_each(|model| values.extend(columns.iter().map(|(column, _)| model.get(*column))));
        Self { columns: columns.iter().map(|(column, nullable)| (column.as_str(), *nullable)).collect(), values }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    pub(super) fn names(&self) -> String {
        self.columns.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ")
    }

    /// SeaORM cannot put NULL in an array, so it travels as a value that no column holds.
    pub(super) fn for_postgres(self) -> (String, Vec<Value>) {
        let stand_in = |like: &Value| match like {
            Value::SmallInt(_) => (i16::MAX.into(), "32767::smallint"),
            Value::Int(_) => (i32::MAX.into(), "2147483647"),
            Value::BigInt(_) => (i64::MAX.into(), "9223372036854775807"),
            Value::Json(_) => (serde_json::Value::Null.into(), "'null'::jsonb"),
            other => (other.dummy_value(), "''"),
        };
        let width = self.columns.len();
        let mut arrays: Vec<_> = (0..width).map(|_| Vec::with_capacity(self.values.len() / width)).collect();
        for (index, value) in self.values.into_iter().enumerate() {
            arrays[index % width].push(if value.is_some() { value } else { stand_in(&value).0 });
        }
        let read = self.columns.iter().zip(&arrays).map(|(&(name, nullable), array)| match nullable {
            true => format!("NULLIF(unnest(?), {}) AS {name}", stand_in(&array[0]).1),
            false => format!("unnest(?) AS {name}"),
        });
        let read = read.collect::<Vec<_>>().join(", ");
        let values = arrays.into_iter().map(|array| Value::Array(array[0].array_type(), Some(Box::new(array))));
        // In a FROM clause, `unnest` would first copy each array into a table of its own.
        (format!("(SELECT {read}) AS r"), values.collect())
    }

    /// JSON, so that the statement is the same for any number of rows. Bytes travel beside it, and it has their places.
    /// Reading JSON is slow, so a value that all rows share, as about half do, is a parameter instead.
    pub(super) fn for_sqlite(self) -> (String, Vec<Value>) {
        let (width, first) = (self.columns.len(), &self.values[..self.columns.len()]);
        let read = self.columns.iter().zip(first).enumerate().map(|(n, ((name, _), like))| match like {
            Value::Bytes(_) => {
                format!("coalesce(?, substr(bytes, value ->> '$[{n}][0]', value ->> '$[{n}][1]')) AS {name}")
            }
            _ => format!("coalesce(?, value ->> '$[{n}]') AS {name}"),
        });
        let read = read.collect::<Vec<_>>().join(", ");
        let is_shared: Vec<_> = (0..width).map(|n| self.values.chunks(width).all(|row| row[n] == first[n])).collect();
        // SQLite takes empty bytes for NULL, so there is always one.
        let bytes = RefCell::new(vec![0]);
        let cell = |(value, is_shared): (_, &bool)| (!is_shared).then_some(Cell { value, bytes: &bytes });
        let cells: Vec<_> = self.values.iter().zip(is_shared.iter().cycle()).map(cell).collect();
        let json = serde_json::to_string(&cells.chunks(width).collect::<Vec<_>>()).unwrap_or_default();
        let shared = first
            .iter()
            .zip(&is_shared)
            .map(|(value, is_shared)| if *is_shared { value.clone() } else { value.as_null() });
        // The offset keeps the planner from reading the JSON again for each row of another table.
        let table = format!("(SELECT {read} FROM (SELECT ? AS bytes) CROSS JOIN jsonb_each(?) LIMIT -1 OFFSET 0) AS r");
        (table, shared.chain([bytes.take().into(), json.into()]).collect())
    }
}

/// A value as JSON. If it is bytes, they join the others, and it is their place.
struct Cell<'a> {
    value: &'a Value,
    bytes: &'a RefCell<Vec<u8>>,
}

impl Serialize for Cell<'_> {
    fn serialize<S: Serializer>(&self, json: S) -> Result<S::Ok, S::Error> {
        match self.value {
            Value::Bool(value) => value.serialize(json),
            Value::SmallInt(value) => value.serialize(json),
            Value::Int(value) => value.serialize(json),
            Value::BigInt(value) => value.serialize(json),
            Value::String(value) => value.serialize(json),
            Value::Json(value) => value.as_ref().map(ToString::to_string).serialize(json),
            Value::Bytes(Some(value)) => {
                let mut bytes = self.bytes.borrow_mut();
                bytes.extend_from_slice(value);
                [bytes.len() - value.len() + 1, value.len()].serialize(json)
            }
            _ => json.serialize_none(),
        }
    }
}
