//! How whoever commits a turn tells delivery about it.

use std::{collections::HashMap, time::Instant};

use tokio::sync::mpsc;

use crate::{
    ids::TargetId,
    ledger::{
        entities::turn,
        states::Queue,
        turns::{Due, Position},
    },
};

/// News that a target has a turn at this position. Losing one costs only the wait for the next sweep.
#[derive(Clone, Copy, Debug)]
pub struct Wake {
    pub target: TargetId,
    pub queue: Queue,
    pub from: Position,
}

impl From<&turn::Model> for Wake {
    fn from(turn: &turn::Model) -> Self {
        Self { target: turn.target_id, queue: turn.queue, from: turn.position() }
    }
}

pub enum News {
    Wakes(Vec<Wake>),
    /// First turns, from a commit that began at this instant. A lane that takes them is spared a read.
    Turns(Vec<Due>, Instant),
}

impl News {
    pub fn into_wakes(self) -> Vec<Wake> {
        match self {
            Self::Wakes(wakes) => wakes,
            Self::Turns(turns, _) => earliest_of_each(turns.iter().map(|due| Wake::from(&due.turn))),
        }
    }
}

#[derive(Clone)]
pub struct Wakes(mpsc::Sender<News>);

impl Wakes {
    pub fn new() -> (Self, mpsc::Receiver<News>) {
        let (sender, inbox) = mpsc::channel(4096);
        (Self(sender), inbox)
    }

    /// Call it after the commit. It never waits.
    pub fn announce(&self, wakes: impl IntoIterator<Item = Wake>) {
        let wakes = earliest_of_each(wakes);
        if !wakes.is_empty() {
            _ = self.0.try_send(News::Wakes(wakes));
        }
    }

    /// In place of `announce`.
    pub fn hand_over(&self, turns: Vec<Due>, commit_began: Instant) {
        _ = self.0.try_send(News::Turns(turns, commit_began));
    }
}

pub fn earliest_of_each(wakes: impl IntoIterator<Item = Wake>) -> Vec<Wake> {
    let mut earliest = HashMap::<_, Position>::new();
    for Wake { target, queue, from } in wakes {
        earliest.entry((target, queue)).and_modify(|known| *known = from.min(*known)).or_insert(from);
    }
    earliest.into_iter().map(|((target, queue), from)| Wake { target, queue, from }).collect()
}
