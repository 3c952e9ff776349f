//! One request to the console, with all that a page or an action needs to know about it.

use std::{cell::RefCell, fmt::Display, str::FromStr, sync::Arc};

use actix_web::{HttpRequest, HttpResponse, cookie::Cookie};
use anyhow::Context;
use askama::Template;
use secrecy::SecretString;
use serde::de::DeserializeOwned;

use super::cookies::{Jar, Notice};
use crate::{
    accounts::{Membership, sessions::Session},
    error::{Error, OrNotFound, Result},
    gateway::Gateway,
    ledger::{
        entities::user,
        states::{Role, StaffRole},
    },
    operations::{Access, Paging, input},
    vault::{random_token, token_hash},
};

pub struct Visit {
    pub gateway: Arc<Gateway>,
    pub request: HttpRequest,
    pub token: String,
    /// The browser brought no token, so it is being given one.
    pub is_first: bool,
    pub session: Option<Session>,
    pub access: Option<Access>,
    pub query: Vec<(String, String)>,
    pub form: Vec<(String, String)>,
    /// Why the form that was just sent is being shown again.
    pub refusal: Option<Error>,
    pub notice: Option<Notice>,
    pub cookies: RefCell<Vec<Cookie<'static>>>,
}

/// Where the browser goes after an action, and what it is told there.
pub struct Done {
    pub to: String,
    pub notice: Notice,
}

impl Done {
    pub fn at(to: impl Into<String>) -> Self {
        Self { to: to.into(), notice: Notice::default() }
    }

    pub fn saying(self, text: impl Into<String>) -> Self {
        Self { notice: Notice { text: text.into(), secret: None }, ..self }
    }

    pub fn showing(mut self, secret: Option<String>) -> Self {
        self.notice.secret = secret;
        self
    }
}

pub fn redirect(to: &str) -> HttpResponse {
    HttpResponse::SeeOther().insert_header(("location", to)).finish()
}

pub fn render(page: impl Template) -> Result<HttpResponse> {
    Ok(HttpResponse::Ok().content_type("text/html; charset=utf-8").body(page.render().context("cannot render a page")?))
}

fn value_in<'a>(pairs: &'a [(String, String)], name: &str) -> Option<&'a str> {
    pairs.iter().find(|(each, _)| each == name).map(|(_, value)| value.as_str())
}

impl Visit {
    pub fn new(gateway: Arc<Gateway>, request: HttpRequest) -> Self {
        let token = Jar::Session.read(&gateway, &request);
        let query = form_urlencoded::parse(request.query_string().as_bytes()).into_owned().collect();
        let (is_first, token) = (token.is_none(), token.unwrap_or_else(random_token));
        let (session, access, form, refusal, notice, cookies) = Default::default();
        Self { gateway, request, token, is_first, session, access, query, form, refusal, notice, cookies }
    }

    pub fn set_cookie(&self, jar: Jar, value: String) {
        self.cookies.borrow_mut().push(jar.cookie(&self.gateway, value));
    }

    /// The page's script is asking, and will use only the parts that are marked live.
    pub fn is_refresh(&self) -> bool {
        self.request.headers().contains_key("hookledger-live")
    }

    pub fn csrf_token(&self) -> String {
        data_encoding::HEXLOWER.encode(&token_hash(&format!("csrf {}", self.token))[..16])
    }

    pub fn signed_in(&self) -> Result<&Session> {
        self.session.as_ref().ok_or(Error::Unauthorized("Sign in first."))
    }

    pub fn user(&self) -> Result<&user::Model> {
        Ok(&self.signed_in()?.user)
    }

    pub fn access(&self) -> Result<&Access> {
        self.access.as_ref().or_not_found("tenant")
    }

    /// The tenant in the path or, on a page that has none, the user's first.
    pub fn membership(&self) -> Option<&Membership> {
        let mut memberships = self.session.as_ref()?.memberships.iter();
        memberships.find(|each| self.access.as_ref().is_none_or(|access| access.tenant() == each.tenant_id))
    }

    /// What the tenant's paths start with.
    pub fn base(&self) -> String {
        self.membership().map_or_default(|membership| format!("/t/{}", membership.tenant_id))
    }

    /// Goes to a page of the tenant.
    pub fn done(&self, path: impl Display) -> Done {
        Done::at(format!("{}{path}", self.base()))
    }

    fn has_role(&self, role: Role) -> bool {
        self.membership().is_some_and(|membership| membership.role >= role)
    }

    pub fn can_replay(&self) -> bool {
        self.has_role(Role::Support)
    }

    pub fn can_configure(&self) -> bool {
        self.has_role(Role::Developer)
    }

    pub fn is_owner(&self) -> bool {
        self.has_role(Role::Owner)
    }

    pub fn is_staff(&self) -> bool {
        self.user().is_ok_and(|user| user.staff_role.is_some())
    }

    pub fn is_operator(&self) -> bool {
        self.user().is_ok_and(|user| user.staff_role == Some(StaffRole::Operator))
    }

    pub fn is_guest(&self) -> bool {
        self.access.as_ref().is_some_and(Access::is_guest)
    }

    pub fn is_masked(&self) -> bool {
        self.access.as_ref().is_none_or(Access::is_masked)
    }

    pub fn path<T: FromStr>(&self, name: &str) -> Result<T> {
        self.request.match_info().query(name).parse().ok().or_not_found("page")
    }

    pub fn id<T: FromStr>(&self) -> Result<T> {
        self.path("id")
    }

    /// A value of the query, or nothing.
    pub fn asked(&self, name: &str) -> &str {
        value_in(&self.query, name).map_or("", input::trim)
    }

    /// Those of the query's values that have these names.
    pub fn asked_for<T: DeserializeOwned>(&self, names: &[&str]) -> Result<T> {
        input::from_pairs(self.query.iter().filter(|(name, _)| names.contains(&name.as_str())).cloned())
    }

    pub fn paging(&self) -> Result<Paging> {
        self.asked_for(&["limit", "cursor"])
    }

    /// This page's query with one value replaced, and from the first page of its list.
    pub fn query_with(&self, name: &str, value: impl Display) -> String {
        let (mut query, value) = (form_urlencoded::Serializer::for_suffix("?".to_owned(), 1), value.to_string());
        let kept = self
            .query
            .iter()
            .map(|(each, value)| (each.as_str(), value))
            .filter(|(each, _)| ![name, "cursor"].contains(each));
        query.extend_pairs(kept.chain([(name, &value)]).filter(|(_, value)| !value.is_empty())).finish()
    }

    /// The part of this page's query that has these names.
    pub fn query_of(&self, names: &[&str]) -> String {
        let kept = self.query.iter().filter(|(name, value)| names.contains(&name.as_str()) && !value.is_empty());
        form_urlencoded::Serializer::new(String::new()).extend_pairs(kept).finish()
    }

    /// A number of the form, unless its field is empty.
    pub fn number(&self, name: &str) -> Result<Option<f64>> {
        let text = Some(input::trim(self.typed(name)).trim_end_matches(['%', ' '])).filter(|text| !text.is_empty());
        let read = |text: &str| text.parse().ok().filter(|number: &f64| number.is_finite() && *number >= 0.0);
        let refuse = || Error::invalid(name, "must be a number, such as 15 or 99.5, with no commas");
        text.map(|text| read(text).ok_or_else(refuse)).transpose()
    }

    /// The same, as a whole number of parts, where the form asks for it in units of this many.
    pub fn amount(&self, name: &str, unit: u32) -> Result<Option<u32>> {
        Ok(self.number(name)?.map(|number| (number * f64::from(unit)).round() as u32))
    }

    /// A value of the form exactly as it was typed, if the form had that field.
    pub fn sent(&self, name: &str) -> Option<&str> {
        value_in(&self.form, name)
    }

    pub fn is_preview(&self) -> bool {
        self.sent("preview").is_some()
    }

    pub fn typed(&self, name: &str) -> &str {
        self.sent(name).unwrap_or_default()
    }

    pub fn password(&self, name: &str) -> SecretString {
        self.typed(name).into()
    }

    /// The form, less the fields named.
    pub fn form_without<T: DeserializeOwned>(&self, names: &[&str]) -> Result<T> {
        input::from_pairs(
            self.form.iter().filter(|(name, _)| name != "csrf" && !names.contains(&name.as_str())).cloned(),
        )
    }

    pub fn form<T: DeserializeOwned>(&self) -> Result<T> {
        self.form_without(&[])
    }
}
