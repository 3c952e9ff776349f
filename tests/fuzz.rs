//! A seeded mutation fuzzer for every parser that we wrote. `FUZZ_RUNS` and `FUZZ_SEED` make it go further.

use std::panic::catch_unwind;

use fastrand::Rng;
use hookledger::{
    delivery::retry,
    display,
    ids::{EventId, SourceId, TenantId},
    ledger::columns::Rules,
    providers::{self, Reading, Template},
    request::{Headers, Request},
    search::{id_list, terms},
    settings,
    setup::filter::Condition,
    time::Time,
};

use crate::support::{Vector, vectors};

const TEXTS: [&str; 12] = [
    "data.*.amount >= -10.50",
    "header:x-a in a, “b”",
    "query:a starts_with é",
    "{header:a}.{body:b.c|body:d?}",
    "invoice.*.pa*d",
    "2027-01-31 14:30+05:45",
    "Sun, 06 Nov 1994 08:49:37 GMT",
    "ev_0b194mfjr0600",
    "10.0.0.0/8, ::1",
    "1798761600.123",
    "Title\r\nEvent ID;b\r\n=\"01\";\"a\nb\"\r\n8.2E+17;",
    r#"{"a":["\u00e9\\",{"b@c":"{\"d\":1e999}"}],"t":"2027-01-01T10:00"}"#,
];
const PIECES: [&[u8]; 20] = [
    b"\0",
    b"\xff",
    b"\xc3",
    "é".as_bytes(),
    "İ".as_bytes(),
    "\u{feff}".as_bytes(),
    b"\"",
    b"\\",
    b"\\ud800",
    b"{",
    b"[",
    b"]}",
    b"*",
    b"=",
    b",",
    b"%",
    b"\n",
    b"-",
    b"9223372036854775808",
    b"1e999",
];

fn mutated(original: &[u8], other: &[u8], random: &mut Rng) -> Vec<u8> {
    let mut bytes = original.to_vec();
    for _ in 0..random.usize(1..5) {
        let start = random.usize(..=bytes.len());
        let (end, piece) = (bytes.len().min(start + random.usize(..12)), PIECES[random.usize(..PIECES.len())]);
        match random.u8(..7) {
            0 => bytes.truncate(start),
            1 => drop(bytes.drain(start..end)),
            2 => drop(bytes.splice(start..end, [random.u8(..)])),
            3 => drop(bytes.splice(start..start, piece.repeat(random.usize(..300)))),
            4 => drop(bytes.splice(start..end, other[random.usize(..=other.len())..].iter().copied().take(40))),
            _ => drop(bytes.splice(start..end, piece.iter().copied())),
        }
    }
    bytes
}

fn read_request(vector: &Vector, request: &mut Request, secret: &str) {
    let (provider, now) = (vector.provider(), Time::from_seconds(vector.now));
    let (secrets, reading) = ([provider.secret(&secret.into())], provider.read(request));
    let verdict = provider.verify(&reading, &secrets, now);
    _ = (
        provider.check_secret(secret),
        provider.facts(&reading),
        provider.reply(&reading),
        provider.certificate_url(&reading, &secrets),
    );
    _ = provider.greet(&reading, &secrets, &verdict, SourceId(1));
    for masked in [false, true] {
        assert!(display::body(request, masked, 2000).text().len() < 20_000);
        display::headers(request, masked);
    }
    terms::in_request(request, &mut |found| _ = (found.term(TenantId(1)), display::path(found.path, true)));
    let (kept, credentials) = request.split_credentials(|name, in_query| provider.is_credential(name, in_query));
    assert_eq!(kept.with_credentials(credentials.as_stored().into()).url, request.url);
    let body = request.body.clone();
    provider.sign(request, &secrets, 0, None, now);
    assert_eq!(request.body, body);
}

fn read_text(bytes: &[u8], request: &Request) {
    let text = String::from_utf8_lossy(bytes);
    if let Ok(condition) = text.parse::<Condition>() {
        condition.holds(&Reading::new(request, &condition.place.body_paths().collect()));
    }
    if let Ok(template) = Template::of_place(&text) {
        Reading::new(request, &template.body_paths().collect()).values(&template);
    }
    _ = (
        text.parse::<Time>().map(|time| time.to_string()),
        text.parse::<EventId>().map(EventId::made_at),
        settings::networks(&text),
    );
    _ = (
        providers::read_time(bytes),
        providers::public_key_in(&text),
        retry::read_retry_after(&text, Time(0)),
        id_list::read(bytes, None),
    );
    _ = (
        Rules::matches(&text, "invoice.paid"),
        Headers::from_stored(bytes.into()).iter().count(),
        display::bytes(bytes, "", true, 500),
    );
    terms::in_text(&text, &mut |_| ());
}

#[test]
fn no_mutation_panics_a_parser() {
    let number = |name, usual| std::env::var(name).map_or(usual, |text: String| text.parse().unwrap());
    let (vectors, seed) = (vectors(), number("FUZZ_SEED", 1));
    for run in 0..number("FUZZ_RUNS", 10_000_u64) {
        let random = &mut Rng::with_seed(seed << 32 | run);
        let (vector, text) = (&vectors[random.usize(..vectors.len())], TEXTS[random.usize(..TEXTS.len())].as_bytes());
        let (mut request, mut secret) = (vector.request(), vector.secret.clone());
        let (body, text) = (request.body.clone(), mutated(text, &request.body, random));
        let lossy = String::from_utf8_lossy_owned;
        match random.u8(..8) {
            // A URL has no line break.
            0 => request.url = lossy(mutated(request.url.as_bytes(), b"?a=b&token=c", random)).replace('\n', ""),
            1 => secret = lossy(mutated(secret.as_bytes(), &body, random)),
            2..5 => {
                request.headers = request
                    .headers
                    .iter()
                    .map(|(name, value)| {
                        (name, if random.bool() { mutated(value, &text, random) } else { value.into() })
                    })
                    .collect()
            }
            _ => request.body = mutated(&body, &text, random).into(),
        }
        let described = format!("run {run} on {}", vector.name);
        let outcome = catch_unwind(std::panic::AssertUnwindSafe(|| {
            (read_text(&text, &request), read_request(vector, &mut request, &secret))
        }));
        assert!(outcome.is_ok(), "{described}, with {}: {request:?}", text.escape_ascii());
    }
}
