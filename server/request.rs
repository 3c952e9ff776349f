//! A request as its sender wrote it, apart from any HTTP library.

use std::{borrow::Cow, io::Read};

use bytes::Bytes;
use flate2::read::MultiGzDecoder;
use futures_util::{FutureExt, stream};

pub const FORM: &str = "application/x-www-form-urlencoded";
const MOST_PARTS: usize = 10_000;
const FULL_URL: &str = "hookledger-full-url";
const LARGEST_UNPACKED: u64 = 32 << 20;

#[derive(Clone, Debug, Default)]
pub struct Request {
    pub method: String,
    /// The public URL that was called, with its query.
    pub url: String,
    pub headers: Headers,
    pub body: Bytes,
}

impl Request {
    pub fn query(&self) -> &str {
        self.url.split_once('?').map_or("", |(_, query)| query)
    }

    pub fn query_value(&self, name: &str) -> Option<String> {
        form_urlencoded::parse(self.query().as_bytes())
            .find(|(each, _)| each == name)
            .map(|(_, value)| value.into_owned())
    }

    /// The request without its credentials, and those apart. If the query held one, the whole URL is among them.
    pub fn split_credentials(&self, is_credential: impl Fn(&str, bool) -> bool) -> (Self, Headers) {
        let (mut kept, mut credentials, mut url) =
            (Headers(Vec::with_capacity(self.headers.0.len())), Headers::default(), self.url.clone());
        for (name, value) in self.headers.iter().filter(|(name, _)| *name != FULL_URL) {
            if is_credential(name, false) { &mut credentials } else { &mut kept }.push(name, value);
        }
        let is_secret =
            |pair: &&str| form_urlencoded::parse(pair.as_bytes()).any(|(name, _)| is_credential(&name, true));
        if let Some((path, query)) =
            self.url.split_once('?').filter(|(_, query)| query.split('&').any(|pair| is_secret(&pair)))
        {
            credentials.push(FULL_URL, self.url.as_bytes());
            url = format!("{path}?{}", query.split('&').filter(|pair| !is_secret(pair)).collect::<Vec<_>>().join("&"));
        }
        (Self { method: self.method.clone(), url, headers: kept, body: self.body.clone() }, credentials)
    }

    pub fn with_credentials(mut self, stored: Vec<u8>) -> Self {
        for (name, value) in Headers(stored).iter() {
            match name {
                FULL_URL => self.url = String::from_utf8_lossy(value).into_owned(),
                _ => self.headers.push(name, value),
            }
        }
        self
    }

    pub fn is_gzipped(&self) -> bool {
        self.headers.get("content-encoding").is_some_and(|coding| coding.trim_ascii().eq_ignore_ascii_case(b"gzip"))
    }

    /// The most that reading it may have to go through.
    pub fn readable_size(&self) -> usize {
        if self.is_gzipped() { LARGEST_UNPACKED as usize } else { self.body.len() }
    }

    /// The body, unpacked if the sender gzipped it. Only for reading: the bytes received are what is verified,
    /// stored and forwarded. One that is damaged or unpacks past the limit stays as it came.
    pub fn readable_body(&self) -> Cow<'_, [u8]> {
        if !self.is_gzipped() {
            return self.body[..].into();
        }
        let mut unpacked = Vec::new();
        match MultiGzDecoder::new(&self.body[..]).take(LARGEST_UNPACKED).read_to_end(&mut unpacked) {
            Ok(size) if (size as u64) < LARGEST_UNPACKED => unpacked.into(),
            _ => self.body[..].into(),
        }
    }

    /// The names and values of a `multipart/form-data` body, as far as it can be read.
    pub fn parts(&self) -> Vec<(String, Bytes)> {
        let mut found = Vec::new();
        let read = async {
            let boundary = multer::parse_boundary(str::from_utf8(self.headers.get("content-type")?).ok()?).ok()?;
            let mut parts = multer::Multipart::new(stream::iter([Ok::<_, !>(self.body.clone())]), boundary);
            while found.len() < MOST_PARTS {
                let part = parts.next_field().await.ok()??;
                found.push((part.name().unwrap_or_default().to_owned(), part.bytes().await.ok()?));
            }
            Some(())
        };
        // The whole body is at hand, so this never waits.
        read.now_or_never();
        found
    }

    /// The content type without its parameters, in lower case.
    pub fn media_type(&self) -> String {
        let value = self.headers.get("content-type").unwrap_or_default();
        let essence = value.split(|&byte| byte == b';').next().unwrap_or_default();
        String::from_utf8_lossy(essence.trim_ascii()).to_ascii_lowercase()
    }
}

/// Lines of `name:value`, with names in lower case and values untouched. This is also the stored form.
#[derive(Clone, Debug, Default)]
pub struct Headers(Vec<u8>);

impl Headers {
    pub fn from_stored(lines: Vec<u8>) -> Self {
        Self(lines)
    }

    pub fn as_stored(&self) -> &[u8] {
        &self.0
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &[u8])> {
        let mut start = 0;
        memchr::memchr_iter(b'\n', &self.0).filter_map(move |end| {
            let line = &self.0[std::mem::replace(&mut start, end + 1)..end];
            let colon = memchr::memchr(b':', line)?;
            Some((str::from_utf8(&line[..colon]).ok()?, &line[colon + 1..]))
        })
    }

    pub fn get(&self, name: &str) -> Option<&[u8]> {
        self.iter().find_map(|(each, value)| (each == name).then_some(value))
    }

    pub fn push(&mut self, name: &str, value: &[u8]) {
        self.0.extend(name.bytes().map(|byte| byte.to_ascii_lowercase()));
        self.0.push(b':');
        // HTTP cannot carry a line break in a value, but other input can.
        self.0.extend(value.iter().map(|&byte| if byte == b'\n' { b' ' } else { byte }));
        self.0.push(b'\n');
    }

    /// Replaces every header of this name.
    pub fn set(&mut self, name: &str, value: &[u8]) {
        if self.get(name).is_some() {
            *self = self.iter().filter(|(each, _)| *each != name).collect();
        }
        self.push(name, value);
    }
}

impl<N: AsRef<str>, V: AsRef<[u8]>> FromIterator<(N, V)> for Headers {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(pairs: I) -> Self {
        let mut headers = Self(Vec::with_capacity(512));
        for (name, value) in pairs {
            headers.push(name.as_ref(), value.as_ref());
        }
        headers
    }
}
