//! The search index against a model of it, on real databases. Entries come late, are made again and go, in amounts
//! that seal, join and sweep PostgreSQL's runs.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use fastrand::Rng;
use hookledger::{
    ids::{ReceiptId, Term},
    ledger::{
        Ledger,
        dialect::index::{self, Holdings},
    },
};

use crate::support::*;

on_both_stacks!(it_finds_what_the_model_has);

/// Terms are drawn from this many, with the first few far likelier than the rest.
const TERMS: u64 = 40_000;

struct Model {
    ledger: Ledger,
    entries: BTreeMap<ReceiptId, BTreeSet<Term>>,
    random: Rng,
    last_id: i64,
}

impl Model {
    /// Spread like a hash, with both extremes among the likeliest.
    fn term(&mut self) -> Term {
        let among = TERMS >> self.random.u32(..14);
        Term(match self.random.u64(..among) {
            0 => i64::MIN,
            1 => i64::MAX,
            n => Rng::with_seed(n).i64(..),
        })
    }

    fn id(&mut self) -> ReceiptId {
        ReceiptId(self.random.i64(0..=self.last_id + 1))
    }

    async fn add(&mut self, count: usize) {
        let mut entries = BTreeMap::new();
        for _ in 0..count {
            self.last_id += 2;
            let id = if self.random.u8(..50) == 0 { self.id() } else { ReceiptId(self.last_id) };
            entries.insert(id, (0..self.random.usize(..400)).map(|_| self.term()).collect::<BTreeSet<_>>());
        }
        let transaction = index::begin(&self.ledger).await.unwrap();
        let listed = entries.iter().map(|(id, terms)| (*id, terms.iter().copied().collect()));
        index::add(&transaction, listed.collect()).await.unwrap();
        transaction.commit().await.unwrap();
        self.entries.extend(entries);
    }

    async fn forget(&mut self, is_gone: impl Fn(i64) -> bool) {
        let gone: Vec<_> = self.entries.extract_if(.., |id, _| is_gone(id.0)).map(|(id, _)| id.0).collect();
        let transaction = index::begin(&self.ledger).await.unwrap();
        index::forget(&transaction, gone).await.unwrap();
        transaction.commit().await.unwrap();
    }

    async fn sweep(&self) {
        while index::sweep(&self.ledger).await.unwrap() {}
    }

    async fn check(&mut self) {
        for (count, limit) in [(1, 1), (1, 100), (2, 10_000), (60, 30)] {
            let terms: Vec<_> = (0..count).map(|_| self.term()).collect::<BTreeSet<_>>().into_iter().collect();
            let (a, b) = (self.id(), self.id());
            let range = if self.random.bool() { a.min(b)..a.max(b) } else { ReceiptId(0)..ReceiptId::MAX };
            let held = |has: &BTreeSet<Term>| terms.iter().copied().filter(|term| has.contains(term)).collect();
            let all = self.entries.range(range.clone()).rev().map(|(id, has)| (*id, held(has)));
            let wanted: Holdings = all.filter(|(_, held): &(_, Vec<_>)| !held.is_empty()).take(limit).collect();

            let mut found = index::holdings(&self.ledger, &terms, range.clone(), limit).await.unwrap();
            found.values_mut().for_each(|terms| terms.sort());
            assert_eq!(found, wanted, "{terms:?} in {range:?}");
            let newest = index::newest(&self.ledger, &terms, range, limit).await.unwrap();
            assert!(newest.iter().eq(wanted.keys().rev()), "{terms:?}");

            let some = || (a.0..a.0 + 20).map(ReceiptId);
            let holders = some().filter(|id| self.entries.get(id).is_some_and(|has| !held(has).is_empty()));
            assert_eq!(index::among(&self.ledger, &terms, some()).await.unwrap(), holders.collect::<HashSet<_>>());
        }
    }
}

async fn it_finds_what_the_model_has(stack: Stack) {
    let deployment = Deployment::new(stack).await;
    deployment.tenant("Acme").await;
    let ledger = deployment.ledger().await;
    let mut model = Model { ledger, entries: BTreeMap::new(), random: Rng::with_seed(9), last_id: 0 };
    for round in 1..=40 {
        let count = model.random.usize(1..400);
        model.add(count).await;
        if round % 8 == 0 {
            let from = model.id().0;
            model.forget(|id| (from..from + 600).contains(&id)).await;
            model.check().await;
            model.sweep().await;
        }
        model.check().await;
    }
    let has_runs = stack == Stack::Scaled;
    assert!(!has_runs || deployment.rows("search_runs WHERE postings > 400000").await > 0);

    // What has gone leaves no trace within the hour, however little of a run it was.
    model.forget(|id| id % 100 == 0).await;
    if has_runs {
        deployment.execute("UPDATE search_runs SET stale_since = stale_since - 3600001").await;
        model.sweep().await;
        assert_eq!(deployment.rows("search_runs WHERE stale > 0 AND pages > 0").await, 0);
    }
    model.check().await;
    for kept in [8, 64] {
        model.forget(|id| id % kept != 0).await;
        model.sweep().await;
        model.check().await;
    }
    model.forget(|_| true).await;
    model.sweep().await;
    model.check().await;
    assert!(!has_runs || (deployment.rows("search_pages").await, deployment.rows("search_runs").await) == (0, 1));
}
