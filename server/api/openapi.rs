//! The OpenAPI document, made from the table of calls and the types that they take and give.

use std::{collections::BTreeMap, sync::LazyLock};

use actix_web::http::{Method, StatusCode};
use serde_json::{Map, Value, json};
use utoipa::{
    ToSchema,
    openapi::{RefOr, Schema},
};

use super::{
    call::{BodyKind, Call, Caller},
    calls, idempotency,
    problem::Problem,
};
use crate::operations::exports::LISTS;

const INTRODUCTION: &str = "Calls take and give JSON, and need `Authorization: Bearer API_KEY`. Lists are newest \
    first. Errors are RFC 9457 problems: a 422 names its `field`, and unknown fields are refused. Another tenant's id is \
    a 404. A POST that is repeated with the same `Idempotency-Key`, within a day, gets its first answer.";

const PROBLEMS: [(u16, &str); 9] = [
    (400, "The request cannot be read."),
    (401, "The key is missing, unknown or revoked."),
    (403, "The key's role does not allow it."),
    (404, "There is no such thing in this tenant."),
    (409, "It conflicts with how things are now."),
    (413, "The request is too large."),
    (422, "A field is wrong, and `field` names it."),
    (429, "Too many tries."),
    (503, "Try again after `Retry-After`."),
];

pub static DOCUMENT: LazyLock<Value> = LazyLock::new(document);

/// What one call's types have said of it.
pub struct Description {
    pub caller: Caller,
    pub body_kind: BodyKind,
    pub has_query: bool,
    parameters: Vec<Value>,
    body: Option<Value>,
    answer: Value,
    schemas: Vec<(String, RefOr<Schema>)>,
}

impl Default for Description {
    fn default() -> Self {
        let (has_query, parameters, body, answer, schemas) = Default::default();
        Self { caller: Caller::Own, body_kind: BodyKind::None, has_query, parameters, body, answer, schemas }
    }
}

impl Description {
    fn content<T: ToSchema>(&mut self, media_type: &str) -> Value {
        self.schemas.push((T::name().into(), T::schema()));
        T::schemas(&mut self.schemas);
        json!({media_type: {"schema": {"$ref": format!("#/components/schemas/{}", T::name())}}})
    }

    pub fn takes<T: ToSchema>(&mut self, kind: BodyKind) {
        let is_required = json!(T::schema()).get("required").is_some();
        self.body = Some(json!({"required": is_required, "content": self.content::<T>("application/json")}));
        self.body_kind = kind;
    }

    pub fn takes_text(&mut self) {
        self.body = Some(json!({"required": true, "content": {"text/plain": {"schema": {"type": "string"}}}}));
        self.body_kind = BodyKind::Large;
    }

    /// Each of its fields is a parameter of the query.
    pub fn asks<T: ToSchema>(&mut self) {
        let object = json!(T::schema());
        for (name, field) in object["properties"].as_object().into_iter().flatten() {
            let is_required = object["required"].as_array().is_some_and(|names| names.contains(&json!(name)));
            let schema = without_null(field);
            let meaning = schema["description"].as_str().unwrap_or_default();
            let parameter = json!({"in": "query", "name": name, "required": is_required, "allowEmptyValue": !is_required, "description": meaning, "schema": schema});
            self.parameters.push(parameter);
        }
        T::schemas(&mut self.schemas);
        self.has_query = true;
    }

    pub fn gives<T: ToSchema>(&mut self) {
        self.answer = self.content::<T>("application/json");
    }

    pub fn gives_file(&mut self) {
        self.answer = json!({"*/*": {}});
    }
}

/// The schema of an optional field's value.
pub fn without_null(field: &Value) -> Value {
    let choices = field["oneOf"].as_array().filter(|choices| choices.iter().any(|choice| choice["type"] == "null"));
    let mut schema = choices.into_iter().flatten().find(|choice| choice["type"] != "null").unwrap_or(field).clone();
    if let Some(kind) = schema["type"].get(0).cloned() {
        schema["type"] = kind;
    }
    schema
}

/// A schema, or the one that it refers to.
pub fn resolved(schema: &Value) -> &Value {
    schema["$ref"].as_str().and_then(|path| DOCUMENT.pointer(path.strip_prefix('#')?)).unwrap_or(schema)
}

/// The field, if any, that is a list or an object where its schema says otherwise. serde would read a list as a struct's
/// fields in order.
pub fn misshapen_field(schema: &Value, fields: &Map<String, Value>) -> Option<String> {
    let schema = resolved(schema);
    let choices = || [schema].into_iter().chain(schema["oneOf"].as_array().into_iter().flatten());
    fields.iter().filter(|(_, value)| value.is_array() || value.is_object()).find_map(|(name, value)| {
        let field = without_null(choices().find_map(|choice| choice["properties"].get(name))?);
        match (value, resolved(&field)["type"].as_str()) {
            (Value::Array(_), Some("array")) => None,
            (Value::Object(inner), Some("object") | None) => {
                Some(format!("{name}.{}", misshapen_field(&field, inner)?))
            }
            _ => Some(name.clone()),
        }
    })
}

fn operation(tag: &str, call: &Call, schemas: &mut BTreeMap<String, Value>) -> Value {
    let mut about = Description::default();
    (call.describe)(&mut about);
    let in_path = call.path.split('/').filter_map(|step| step.strip_circumfix('{', '}')).map(|name| {
        let lists = [&LISTS[..], &["everything"]].concat();
        let schema = if name == "list" { json!({"type": "string", "enum": lists}) } else { json!({"type": "string"}) };
        json!({"in": "path", "name": name, "required": true, "schema": schema})
    });
    let key = json!({"in": "header", "name": idempotency::HEADER, "schema": {"type": "string", "minLength": 1, "maxLength": 255}});
    let parameters: Vec<_> =
        in_path.chain(about.parameters).chain((call.method == Method::POST).then_some(key)).collect();

    let mut success = json!({"description": call.status.canonical_reason()});
    if call.status != StatusCode::NO_CONTENT {
        success["content"] = about.answer;
    }
    let problems =
        PROBLEMS.map(|(status, _)| (status.to_string(), json!({"$ref": format!("#/components/responses/{status}")})));
    let responses: Map<_, _> = [(call.status.as_str().to_owned(), success)].into_iter().chain(problems).collect();
    let scheme = match about.caller {
        Caller::Host => "host_key",
        _ if call.path == "/reports" => "report_token",
        _ => "api_key",
    };
    let words = call
        .path
        .split(['/', '-'])
        .filter(|word| !word.is_empty())
        .map(|word| word.replace('{', "by_").replace('}', ""));
    let id = words.fold(call.method.as_str().to_lowercase(), |id, word| format!("{id}_{word}"));
    let mut operation = json!({
        "operationId": id, "tags": [tag], "summary": call.summary, "security": [{scheme: []}],
        "parameters": parameters, "responses": responses,
    });
    if let Some(body) = about.body {
        operation["requestBody"] = body;
    }
    for (name, schema) in about.schemas.into_iter().filter(|(name, _)| name != "TupleUnit") {
        let earlier = schemas.insert(name.clone(), json!(schema));
        debug_assert!(earlier.is_none_or(|earlier| earlier == json!(schema)), "two types are called {name}");
    }
    operation
}

fn document() -> Value {
    let (mut paths, mut schemas, mut tags) = (json!({}), BTreeMap::new(), Vec::new());
    for (tag, calls) in calls::all() {
        for call in calls {
            paths[call.path][call.method.as_str().to_lowercase()] = operation(tag, &call, &mut schemas);
        }
        tags.push(json!({"name": tag}));
    }
    let mut shared = Description::default();
    let problem = shared.content::<Problem>("application/problem+json");
    schemas.extend(shared.schemas.into_iter().map(|(name, schema)| (name, json!(schema))));
    let problems =
        PROBLEMS.map(|(status, meaning)| (status.to_string(), json!({"description": meaning, "content": problem})));
    let bearer = |meaning| json!({"type": "http", "scheme": "bearer", "description": meaning});
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": "Hookledger",
            "version": env!("CARGO_PKG_VERSION"),
            "description": INTRODUCTION,
            "license": {"name": "Apache-2.0", "identifier": "Apache-2.0"},
        },
        "servers": [{"url": "/api/v1"}],
        "tags": tags,
        "paths": paths,
        "components": {
            "schemas": schemas,
            "responses": Map::from_iter(problems),
            "securitySchemes": {
                "api_key": bearer("A tenant's API key."),
                "host_key": bearer("A host key, which the host's staff make on their account's page."),
                "report_token": bearer("A delivery's `hookledger-report-token`."),
            },
        },
    })
}
