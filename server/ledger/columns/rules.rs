//! Which events a route wants.

use sea_orm::FromJsonQueryResult;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, FromJsonQueryResult, ToSchema)]
#[serde(default)]
pub struct Rules {
    /// Patterns such as `invoice.*`. None means every event.
    pub event_types: Vec<String>,
    /// Conditions that must all hold.
    pub filter: Vec<String>,
    pub ordering: Ordering,
    /// How long an ordered route holds an event, in case an earlier one is on its way.
    pub hold_seconds: u32,
    pub operation: Option<Operation>,
    pub current_state_shop: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::Display, ToSchema)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Ordering {
    None,
    PerResource,
}

/// Events of these types that have the same key, in one account and within the window, are one operation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Operation {
    pub key: String,
    pub event_types: Vec<String>,
    #[serde(default = "Operation::usual_window")]
    pub window_seconds: u32,
}

impl Operation {
    pub fn usual_window() -> u32 {
        72 * 3600
    }
}

impl Default for Rules {
    fn default() -> Self {
        let (event_types, filter, operation, current_state_shop) = Default::default();
        Self { event_types, filter, ordering: Ordering::None, hold_seconds: 2, operation, current_state_shop }
    }
}

impl Rules {
    pub fn wants(&self, event_type: &str) -> bool {
        self.event_types.is_empty() || self.event_types.iter().any(|pattern| Self::matches(pattern, event_type))
    }

    /// `*` stands for any text, and letter case does not matter. Nothing is tried twice, so no pattern is slow.
    pub fn matches(pattern: &str, event_type: &str) -> bool {
        let (pattern, text) = (pattern.to_lowercase(), event_type.to_lowercase());
        let Some(((first, _), (middle, last))) = pattern.split_once('*').zip(pattern.rsplit_once('*')) else {
            return pattern == text;
        };
        let between = text.strip_circumfix(first, last);
        let after = |rest: &'_ str, piece| rest.find(piece).map(|at| at + str::len(piece));
        between
            .and_then(|rest| middle.split('*').skip(1).try_fold(rest, |rest, piece| Some(&rest[after(rest, piece)?..])))
            .is_some()
    }
}
