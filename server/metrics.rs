//! Prometheus metrics for the whole installation. They come from the ledger, so every process gives the same, and no
//! label names a tenant, a source or a target.

use std::{fmt, time::Duration};

use anyhow::Context;
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric, NoLabelSet, text},
    metrics::{MetricType, counter::ConstCounter, gauge::ConstGauge},
    registry::Registry,
};

use crate::{
    error::Result,
    ledger::{
        Ledger,
        dialect::{Sql, sql},
        log::{Order, Selection},
        partial::OPEN,
        rollups::INSTALLATION,
        states::{Metric, ProcessingStatus, ReceiptStatus},
        totals::Totals,
        turns,
    },
    search::indexer,
    time::Time,
};

/// The histogram's bounds are powers of four milliseconds, up to this power of two: about three days.
const LAST_BUCKET_BITS: i32 = 28;

/// In the OpenMetrics text format.
pub async fn exposition(ledger: &Ledger) -> Result<String> {
    let (mut registry, mut body) = (Registry::with_prefix("hookledger"), String::new());
    registry.register_collector(Box::new(Figures::read(ledger).await?));
    text::encode(&mut body, &registry).context("cannot write the metrics")?;
    Ok(body)
}

#[derive(Debug)]
pub struct Figures {
    totals: Totals,
    pub gauges: Vec<Gauge>,
}

#[derive(Debug, serde::Serialize, utoipa::ToSchema)]
pub struct Gauge {
    pub name: &'static str,
    pub meaning: &'static str,
    pub value: f64,
}

impl Figures {
    pub async fn read(ledger: &Ledger) -> Result<Self> {
        let db = &ledger.reader;
        let totals = Totals::of_all_time(db, INSTALLATION).await?;
        let count = async |rows: &str| -> Result<f64> {
            Ok(sql!(format!("SELECT count(*) FROM {rows}")).tuples::<i64>(db).await?.pop().unwrap_or(0) as f64)
        };
        let behind = indexer::reached(db).await?;
        let breakers = "conditions WHERE opened_at IS NOT NULL AND EXISTS (SELECT 1 FROM turns WHERE turns.target_id = conditions.target_id)";
        let gauges = [
            (
                "oldest_unprocessed_age_seconds",
                "Age of the oldest event that is pending or retrying.",
                oldest_age(ledger).await?.as_secs_f64(),
            ),
            (
                "deliveries_waiting",
                "Deliveries that wait for an attempt or a report.",
                totals.sum(0, Metric::Waiting) as f64,
            ),
            ("dead_letters", "Dead letters that wait for a person.", totals.sum(0, Metric::Dead) as f64),
            ("breakers_open", "Targets that keep failing, and have deliveries waiting.", count(breakers).await?),
            (
                "missing_events",
                "Events that reconciliation found missing, and that still are.",
                count(&format!("missing_events WHERE {OPEN}")).await?,
            ),
            ("incidents_open", "Tenants' alerts that are firing.", count("incidents WHERE resolved_at IS NULL").await?),
            (
                "notices_failing",
                "Notices of alerts that are being retried.",
                count("notices WHERE attempts > 1").await?,
            ),
            (
                "search_lag_seconds",
                "Age of the oldest request that is not yet in the search index.",
                Time::now().since(behind).as_secs_f64(),
            ),
        ];
        Ok(Self { totals, gauges: gauges.map(|(name, meaning, value)| Gauge { name, meaning, value }).into() })
    }
}

/// Only the sources of tenants that have something waiting are asked.
async fn oldest_age(ledger: &Ledger) -> Result<Duration> {
    let (db, heads) = (&ledger.reader, turns::heads(ledger, Time::NEVER).await?);
    let (among, targets) = Sql::among(db, heads.iter().map(|(target, ..)| target));
    let sources = format!("SELECT id FROM sources WHERE tenant_id IN (SELECT tenant_id FROM targets WHERE id {among})");
    let processing_statuses = Some(vec![ProcessingStatus::Pending, ProcessingStatus::Retrying]);
    let waiting = Selection { processing_statuses, ..Selection::of(sql!(sources, targets).tuples(db).await?) };
    let oldest = waiting.first(db, Order::OldestFirst, 1).await?.pop();
    Ok(oldest.map_or_default(|oldest| Time::now().since(oldest.made_at())))
}

impl Collector for Figures {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for Gauge { name, meaning, value } in &self.gauges {
            ConstGauge::new(*value).encode(encoder.encode_descriptor(name, meaning, None, MetricType::Gauge)?)?;
        }
        let (sum, part) = (|metric| self.totals.sum(0, metric), |metric, detail| self.totals.part(0, metric, detail));
        let counters = [
            ("repeated_failures", "Failed attempts at a delivery that had failed before.", part(Metric::Failed, 1)),
            ("new_dead_letters", "Deliveries that became dead letters.", sum(Metric::Died)),
        ];
        for (name, help, total) in counters {
            ConstCounter::new(total.unsigned_abs()).encode(encoder.encode_descriptor(
                name,
                help,
                None,
                MetricType::Counter,
            )?)?;
        }
        let receipts =
            ReceiptStatus::ALL.iter().map(|status| (status.to_string(), part(Metric::Received, *status as i32)));
        let refusals = [408, 413, 503].map(|code| (code.to_string(), part(Metric::Refused, code)));
        let attempts = [("succeeded".to_owned(), sum(Metric::Delivered)), ("failed".to_owned(), sum(Metric::Failed))];
        let families: [(_, _, _, Vec<_>); 3] = [
            ("receipts", "Requests to sources, by receipt status.", "status", receipts.collect()),
            ("refusals", "Requests refused before they could be judged, by our answer.", "code", refusals.into()),
            ("attempts", "Attempts at deliveries, by outcome.", "outcome", attempts.into()),
        ];
        for (name, help, label, series) in families {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Counter)?;
            for (value, total) in series {
                ConstCounter::new(total.unsigned_abs()).encode(family.encode_family(&[(label, value)])?)?;
            }
        }

        let between =
            |from: i32, to: i32| (from..=to).map(|bits| part(Metric::Completed, bits).unsigned_abs()).sum::<u64>();
        let bucket = |bits: i32| (2_f64.powi(bits) / 1000.0, between(if bits == 2 { 0 } else { bits - 1 }, bits));
        let buckets: Vec<_> = (2..=LAST_BUCKET_BITS)
            .step_by(2)
            .map(bucket)
            .chain([(f64::MAX, between(LAST_BUCKET_BITS + 1, 64))])
            .collect();
        let help = "Time from an event's receipt, or its replay, to the completion of a delivery.";
        encoder
            .encode_descriptor("completion_seconds", help, None, MetricType::Histogram)?
            .encode_histogram::<NoLabelSet>(sum(Metric::CompletionTime) as f64 / 1000.0, between(0, 64), &buckets, None)
    }
}
