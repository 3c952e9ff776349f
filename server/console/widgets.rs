//! Small pieces that pages share.

use std::{fmt::Display, time::Duration};

use askama::{Template, filters::HtmlSafe};

use super::visit::Visit;
use crate::{
    display::{Kind, Shown},
    error::Error,
    gateway::passwords,
    ledger::states::{BulkStatus, Cause, DeliveryStatus, MissingStatus, ProcessingStatus, ReceiptStatus, RunStatus},
    operations::{allowances, overview::Health},
    text,
    time::Time,
};

/// A template that can stand inside another. It escapes its own values.
macro_rules! widget {
    ($(#[$attribute:meta])* pub struct $name:ident $(<$life:lifetime>)? { $($fields:tt)* }) => {
        #[derive(Template)]
        $(#[$attribute])*
        pub struct $name $(<$life>)? { $($fields)* }

        impl $(<$life>)? HtmlSafe for $name $(<$life>)? {}
    };
}
pub(super) use widget;

widget! {
    /// A labelled input that keeps what was typed and says what is wrong with it.
    #[template(path = "parts/field.html")]
    pub struct Field<'a> {
        name: &'a str,
        label: &'a str,
        kind: &'a str,
        sent: Option<&'a str>,
        value: String,
        hint: String,
        placeholder: String,
        autocomplete: &'a str,
        is_required: bool,
        has_focus: bool,
        choices: Vec<(String, String)>,
        error: Option<String>,
    }
}

impl<'a> Field<'a> {
    /// An input's type, `textarea`, or `secret`: text that is never sent back to the browser.
    pub fn kind(self, kind: &'a str) -> Self {
        Self { kind, sent: self.sent.filter(|_| !matches!(kind, "password" | "secret")), ..self }
    }

    pub fn value(self, value: impl Display) -> Self {
        Self { value: value.to_string(), ..self }
    }

    /// Its value, unless the query has one.
    pub fn or_value(self, value: impl Display) -> Self {
        if self.value.is_empty() { self.value(value) } else { self }
    }

    /// An optional field, with its value if it has one.
    pub fn maybe(self, value: &Option<impl Display>) -> Self {
        self.value(value.as_ref().map_or_default(ToString::to_string)).optional()
    }

    pub fn hint(self, hint: impl Display) -> Self {
        Self { hint: hint.to_string(), ..self }
    }

    pub fn placeholder(self, placeholder: impl Display) -> Self {
        Self { placeholder: placeholder.to_string(), ..self }
    }

    pub fn autocomplete(self, autocomplete: &'a str) -> Self {
        Self { autocomplete, ..self }
    }

    pub fn optional(self) -> Self {
        Self { is_required: false, ..self }
    }

    pub fn focused(self) -> Self {
        Self { has_focus: true, ..self }
    }

    /// Makes it a menu, with these values and labels after any that it has.
    pub fn choices<V: Display, L: Display>(mut self, choices: impl AsRef<[(V, L)]>) -> Self {
        self.choices.extend(choices.as_ref().iter().map(|(value, label)| (value.to_string(), label.to_string())));
        Self { kind: "select", ..self }
    }

    pub fn words<T: Display>(self, words: impl AsRef<[T]>) -> Self {
        self.choices(words.as_ref().iter().map(|word| (word, capitalised(word))).collect::<Vec<_>>())
    }

    pub fn or_any(self) -> Self {
        self.optional().choices([("", "Any")])
    }

    fn shown(&self) -> &str {
        self.sent.unwrap_or(&self.value)
    }
}

pub fn capitalised(word: impl Display) -> String {
    let word = word.to_string().replace('_', " ");
    word.chars().take(1).flat_map(char::to_uppercase).chain(word.chars().skip(1)).collect()
}

widget! {
    #[template(source = r#"<input type="hidden" name="csrf" value="{{ token }}">"#, ext = "html")]
    pub struct Csrf { token: String }
}

impl Visit {
    pub fn csrf(&self) -> Csrf {
        Csrf { token: self.csrf_token() }
    }

    pub fn field<'a>(&'a self, name: &'a str, label: &'a str) -> Field<'a> {
        let error = self.refusal.as_ref().filter(|_| self.is_refused(name)).map(|error| match error {
            Error::Invalid { message, .. } => format!("{label}: {message}."),
            Error::PrivateAddress(refusal) => format!("{label}: {refusal}."),
            other => other.to_string(),
        });
        let (value, sent, has_focus) = (self.asked(name).to_owned(), self.sent(name), error.is_some());
        let (hint, placeholder, choices) = Default::default();
        Field {
            name,
            label,
            kind: "text",
            sent,
            value,
            hint,
            placeholder,
            autocomplete: "off",
            is_required: true,
            has_focus,
            choices,
            error,
        }
    }

    pub fn new_password_field<'a>(&'a self, label: &'a str) -> Field<'a> {
        let hint = format!("At least {} characters.", passwords::LENGTHS.start());
        self.field("password", label).kind("password").autocomplete("new-password").hint(hint)
    }

    pub fn overlap_field(&self) -> Field<'_> {
        let choices = [(86_400, "For a day"), (3600, "For an hour"), (604_800, "For a week"), (0, "Not at all")];
        self.field("overlap_seconds", "Keep the old one working").choices(choices)
    }

    /// Whether the form was refused for this field, or for a part of it.
    pub fn is_refused(&self, name: &str) -> bool {
        self.refusal.as_ref().and_then(Error::field).is_some_and(|field| field.split(['.', '[']).next() == Some(name))
    }

    /// The banner over a refused form.
    pub fn refusal_text(&self) -> Option<String> {
        self.refusal.as_ref().map(|error| match error {
            Error::Invalid { field, message } => format!("{}: {message}.", capitalised(field)),
            Error::PrivateAddress(refusal) => format!("The URL was refused: {refusal}."),
            other => other.to_string(),
        })
    }

    /// The address that a form was refused for, and whether this user can allow it.
    pub fn refused_address(&self) -> Option<(String, bool)> {
        let Some(Error::PrivateAddress(refusal)) = &self.refusal else { return None };
        Some((refusal.address.to_string(), self.is_operator() && allowances::can_be_allowed(refusal)))
    }

    /// Whether the path goes on, after the tenant, with one of these.
    pub fn is_in(&self, sections: &str) -> bool {
        let path = self.request.path().strip_prefix(&self.base());
        path.is_some_and(|path| {
            sections.split(' ').any(|section| path.split('/').nth(1).unwrap_or_default() == section)
        })
    }
}

widget! {
    #[template(source = r#"<time datetime="{{ time }}" title="{{ exact }}">{{ relative }}</time>"#, ext = "html")]
    pub struct When { time: Time, exact: String, relative: String }
}

impl Time {
    /// "5 minutes ago" or "in 2 hours", with the exact time at hand.
    pub fn relative(&self) -> When {
        let relative = match (Self::now().since(*self), self.since(Self::now())) {
            (_, ahead) if ahead.as_secs() > 0 => format!("in {}", text::span(ahead)),
            (ago, _) if ago.as_secs() >= 5 => format!("{} ago", text::span(ago)),
            _ => "just now".into(),
        };
        When { time: *self, exact: self.exact(), relative }
    }
}

widget! {
    #[template(source = r#"<span class="badge {{ tone }}">{{ word }}</span>"#, ext = "html")]
    pub struct Badge { tone: &'static str, word: String }
}

/// A status, as a word and a colour.
pub trait Status: Display {
    fn badge(&self) -> Badge {
        let tone = match self.to_string().as_str() {
            "accepted" | "completed" | "merged" | "finished" | "recovered" | "arrived" | "ok" => "good",
            "pending" | "awaiting" | "running" | "recovering" => "busy",
            "retrying" | "warning" => "warn",
            "rejected" | "dead" | "missing" | "failed" => "bad",
            _ => "quiet",
        };
        Badge { tone, word: capitalised(self) }
    }
}

impl Status for ReceiptStatus {}
impl Status for ProcessingStatus {}
impl Status for DeliveryStatus {}
impl Status for BulkStatus {}
impl Status for RunStatus {}
impl Status for crate::maintenance::doctor::Level {}
impl Status for MissingStatus {}

widget! {
    #[template(path = "parts/copy.html")]
    pub struct Copyable { text: String }
}

pub trait Words: Display {
    /// Text that copies itself on a click.
    fn copyable(&self) -> Copyable {
        Copyable { text: self.to_string() }
    }

    /// A stranger's text, cut to fit a table.
    fn clipped(&self) -> String {
        let text = self.to_string();
        text.char_indices().nth(64).map_or(text.clone(), |(end, _)| format!("{}…", &text[..end]))
    }
}

impl<T: Display> Words for T {}

pub trait Number: Copy + Into<i64> {
    fn grouped(&self) -> String {
        text::number((*self).into())
    }

    fn of(&self, noun: &str) -> String {
        text::count((*self).into(), noun)
    }

    fn as_milliseconds(&self) -> String {
        let milliseconds = (*self).into();
        if milliseconds < 2000 { format!("{} ms", self.grouped()) } else { (milliseconds / 1000 + 1).as_seconds() }
    }

    fn as_size(&self) -> String {
        text::size((*self).into() as usize)
    }

    fn as_megabytes(&self) -> String {
        let tenths = ((*self).into() + 50_000) / 100_000;
        format!("{}.{} MB", text::number(tenths / 10), tenths % 10)
    }

    fn as_seconds(&self) -> String {
        text::span(Duration::from_secs((*self).into().unsigned_abs()))
    }
}

impl Number for i64 {}
impl Number for i32 {}
impl Number for u32 {}

impl Health {
    /// Rounded down, so that one failure never reads as 100%.
    pub fn percent(&self) -> String {
        self.success_rate().map_or("No attempts".into(), |rate| format!("{}%", (rate * 1000.0).floor() / 10.0))
    }
}

impl Cause {
    pub fn in_words(&self) -> String {
        match *self {
            Self::TIMEOUT => "No answer in time".into(),
            Self::CONNECTION => "Could not connect".into(),
            Self::DNS => "The name does not resolve".into(),
            Self::TLS => "TLS failed".into(),
            Self(status) if status >= 100 => format!("Your app answered {status}"),
            other => capitalised(other),
        }
    }
}

widget! {
    #[template(path = "parts/code.html")]
    pub struct Code<'a> { pieces: &'a [(Kind, String)] }
}

impl Shown {
    pub fn highlighted(&self) -> Code<'_> {
        Code { pieces: &self.pieces }
    }
}
