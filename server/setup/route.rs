//! A route, ready for use.

use std::time::Duration;

use secrecy::SecretString;

use super::filter::Condition;
use crate::{
    error::{Error, Result},
    ids::EventId,
    ledger::{
        entities::{event, route},
        operation_keys::Claim,
    },
    providers::{Paths, Reading, Template, hash},
    request::Request,
    text::storable,
    time::Time,
};

pub struct Route {
    pub row: route::Model,
    pub conditions: Vec<Condition>,
    operation_key: Option<(Template, Paths)>,
    /// Set if it fetches current state.
    pub reader: Option<Reader>,
}

pub struct Reader {
    pub key: SecretString,
    /// Shopify's; Stripe has none.
    pub shop: Option<String>,
    /// A token that the key has bought, and when to buy another.
    pub bought: tokio::sync::Mutex<Option<(SecretString, Time)>>,
}

/// Why a route does not want an event.
#[derive(Debug, thiserror::Error)]
pub enum Unwanted<'a> {
    #[error("Its type is not routed.")]
    Type,
    #[error("It did not pass the filter `{}`.", .0.text)]
    Filter(&'a Condition),
}

impl Route {
    pub fn new(row: route::Model, key: Option<SecretString>) -> Result<Self> {
        let conditions = row
            .rules
            .filter
            .iter()
            .map(|text| text.parse().map_err(|fault| Error::invalid("filter", fault)))
            .collect::<Result<_>>()?;
        let place = row.rules.operation.as_ref().map(|operation| Template::of_place(&operation.key)).transpose();
        let operation_key = place
            .map_err(|fault| Error::invalid("operation", fault))?
            .map(|place| (place.clone(), place.body_paths().collect()));
        let reader = key.map(|key| Reader { key, shop: row.rules.current_state_shop.clone(), bought: None.into() });
        Ok(Self { row, conditions, operation_key, reader })
    }

    /// The places in a body that its filter reads.
    pub fn body_paths(&self) -> impl Iterator<Item = &str> {
        self.conditions.iter().flat_map(|condition| condition.place.body_paths())
    }

    pub fn wants(&self, event: &event::Model, reading: &Reading) -> Result<(), Unwanted<'_>> {
        event.types().any(|kind| self.row.rules.wants(kind)).ok_or(Unwanted::Type)?;
        self.conditions
            .iter()
            .find(|condition| !condition.holds(reading))
            .map_or(Ok(()), |failed| Err(Unwanted::Filter(failed)))
    }

    /// The event's operation key and its claim to it, if it is of a listed type and has one.
    pub fn operation(
        &self,
        event: EventId,
        event_type: Option<&str>,
        account: Option<&str>,
        request: &Request,
    ) -> Option<(String, Claim)> {
        let ((place, paths), operation) = (self.operation_key.as_ref()?, self.row.rules.operation.as_ref()?);
        operation.event_types.iter().find(|listed| event_type.is_some_and(|kind| kind.eq_ignore_ascii_case(listed)))?;
        let value = Reading::new(request, paths).value(place)?.into_owned();
        let key = [b"1", b"2"]
            .map(|half| hash(&[half, &self.row.id.0.to_be_bytes(), account.unwrap_or_default().as_bytes(), &value]));
        let window = Duration::from_secs(operation.window_seconds.into());
        Some((storable(&value, 255), Claim { key, event, target: self.row.target_id, window }))
    }
}
