//! What a lane has let go of in the last moments. News from ingest can be older than that, and must not undo it.

use std::{
    collections::{HashMap, HashSet},
    time::Instant,
};

use crate::ids::TurnId;

/// The older span, and then the one that is being added to.
#[derive(Debug, Default)]
pub struct Recent([Span; 2]);

#[derive(Debug, Default)]
struct Span {
    began: Option<Instant>,
    turns: HashSet<TurnId>,
    /// The newest version that was sent, by resource.
    sent: HashMap<i64, i64>,
}

impl Recent {
    /// Drops the older span, and begins another.
    pub fn age(&mut self, now: Instant) {
        self.0.swap(0, 1);
        self.0[1] = Span { began: Some(now), ..Span::default() };
    }

    pub fn reaches(&self, back_to: Instant) -> bool {
        self.0.iter().any(|span| span.began.is_some_and(|began| began < back_to))
    }

    pub fn add_turn(&mut self, turn: TurnId) {
        self.0[1].turns.insert(turn);
    }

    pub fn has_turn(&self, turn: TurnId) -> bool {
        self.0.iter().any(|span| span.turns.contains(&turn))
    }

    pub fn add_sent(&mut self, resource: i64, version: i64) {
        let newest = self.0[1].sent.entry(resource).or_default();
        *newest = version.max(*newest);
    }

    pub fn sent(&self, resource: i64) -> Option<i64> {
        self.0.iter().filter_map(|span| span.sent.get(&resource).copied()).max()
    }
}
