//! Ids: 63-bit integers in the ledger, prefixed text outside it.
//!
//! An id is made before its commit and sorts by time: 42 bits of milliseconds, 11 of sequence, and 10 that
//! tell processes apart. So a period is a range of ids, and lists page by id alone. Ids are not secret.

use std::{
    fmt,
    str::FromStr,
    sync::{
        LazyLock,
        atomic::{AtomicI64, Ordering::Relaxed},
    },
};

use data_encoding::{Encoding, Specification};
use sea_orm::DeriveValueType;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use utoipa::{
    PartialSchema, ToSchema,
    openapi::{Object, RefOr, Schema, Type},
};

use crate::time::Time;

/// 2024-01-01T00:00:00Z
const EPOCH: i64 = 1_704_067_200_000;
const NODE_BITS: u32 = 10;
const SEQUENCE_BITS: u32 = 11;

static NODE: AtomicI64 = AtomicI64::new(0);
static LAST_TICK: AtomicI64 = AtomicI64::new(0);

/// Crockford's alphabet, which sorts as the numbers do. Read in either case.
static BASE32: LazyLock<Encoding> = LazyLock::new(|| {
    let mut specification = Specification::new();
    specification.symbols.push_str("0123456789abcdefghjkmnpqrstvwxyz");
    specification.translate.from.push_str("ABCDEFGHJKMNPQRSTVWXYZ");
    specification.translate.to.push_str("abcdefghjkmnpqrstvwxyz");
    specification.encoding().expect("32 distinct symbols")
});

/// Names this process by the ledger's count of starts, which wraps, so it skips any name in the ids of processes
/// that are running. Returns the count that it took. Should two still make one id, a primary key refuses the second.
pub fn take_node(starts: i64, running: &[i64]) -> i64 {
    let node = |number: i64| number % (1 << NODE_BITS);
    let is_free = |count: &i64| running.iter().all(|id| node(*id) != node(*count));
    let taken = (starts..starts + (1 << NODE_BITS)).find(is_free).unwrap_or(starts);
    NODE.store(node(taken), Relaxed);
    taken
}

fn first_tick(time: Time) -> i64 {
    time.0.saturating_sub(EPOCH).clamp(0, (1 << 42) - 1) << SEQUENCE_BITS
}

fn next() -> i64 {
    LAST_TICK.fetch_max(first_tick(Time::now()), Relaxed);
    (LAST_TICK.fetch_add(1, Relaxed) << NODE_BITS) | NODE.load(Relaxed)
}

#[derive(Debug, thiserror::Error)]
#[error("expected an id that starts with `{0}_`")]
pub struct MalformedId(&'static str);

fn parse(text: &str, prefix: &'static str) -> Result<i64, MalformedId> {
    let (_, digits) = text.trim().split_once('_').filter(|(kind, _)| kind.eq_ignore_ascii_case(prefix)).unzip();
    let bytes = digits.and_then(|digits| BASE32.decode(digits.as_bytes()).ok()?.try_into().ok());
    bytes.map(i64::from_be_bytes).ok_or(MalformedId(prefix))
}

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident = $prefix:literal;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, DeriveValueType)]
        pub struct $name(pub i64);

        impl $name {
            pub const MAX: Self = Self(i64::MAX);

            pub fn generate() -> Self {
                Self(next())
            }

            pub fn made_at(self) -> Time {
                Time(EPOCH + (self.0 >> (SEQUENCE_BITS + NODE_BITS)))
            }

            /// The lowest id that can be made at `time`.
            pub fn first_at(time: Time) -> Self {
                Self(first_tick(time) << NODE_BITS)
            }
        }

        impl From<$name> for i64 {
            fn from(id: $name) -> Self {
                id.0
            }
        }

        impl From<&$name> for i64 {
            fn from(id: &$name) -> Self {
                id.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{}_{}", $prefix, BASE32.encode_display(&self.0.to_be_bytes()))
            }
        }

        impl FromStr for $name {
            type Err = MalformedId;

            fn from_str(text: &str) -> Result<Self, MalformedId> {
                parse(text, $prefix).map(Self)
            }
        }

        impl ToSchema for $name {}

        impl PartialSchema for $name {
            fn schema() -> RefOr<Schema> {
                Object::builder().schema_type(Type::String).examples([Self(0x0b19_a5c3_e000_0001).to_string()]).into()
            }
        }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
            }
        }
    )*};
}

ids! {
    TenantId = "ten";
    UserId = "usr";
    InvitationId = "inv";
    AllowanceId = "alw";
    BulkActionId = "blk";
    ReprocessId = "rep";
    ApiKeyId = "key";
    AuditId = "aud";
    SourceId = "src";
    TargetId = "tgt";
    SecretId = "sec";
    RouteId = "rte";
    ReceiptId = "rcp";
    /// An event has the number of the receipt that carried it.
    EventId = "ev";
    DeliveryId = "dlv";
    /// One wait for one attempt. A retry is a new turn, so a result can be stored only once.
    TurnId = "trn";
    /// A worker, for as long as it keeps renewing its leases.
    HolderId = "hld";
    BatchId = "bat";
    RunId = "run";
    MissingId = "mis";
    ChannelId = "chn";
    IncidentId = "inc";
    NoticeId = "ntc";
    ListenerId = "lsn";
    LinkId = "lnk";
}

impl From<ReceiptId> for EventId {
    fn from(receipt: ReceiptId) -> Self {
        Self(receipt.0)
    }
}

impl From<EventId> for ReceiptId {
    fn from(event: EventId) -> Self {
        Self(event.0)
    }
}

/// A value that requests can be found by, hashed with its tenant. `search/terms.rs` makes them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Term(pub i64);
