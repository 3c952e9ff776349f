//! Secrets as people paste them, and the keys and algorithms that they stand for.

use aws_lc_rs::signature::{self, UnparsedPublicKey, VerificationAlgorithm};
use data_encoding::{BASE64_NOPAD, HEXLOWER_PERMISSIVE};
use hmac::{Hmac, KeyInit, Mac};
use secrecy::{ExposeSecret, SecretSlice};
use serde::{Deserialize, Serialize};
use sha1::Sha1;
use sha2::{Digest, Sha256, Sha512};
use subtle::ConstantTimeEq;
use utoipa::ToSchema;

use super::certificates::read_pem;

/// One secret, as a key for each of its provider's schemes that it suits.
#[derive(Clone, Debug)]
pub struct Secret(Vec<Option<Key>>);

impl Secret {
    pub(super) fn new(keys: Vec<Option<Key>>) -> Self {
        Self(keys)
    }

    pub(super) fn is_usable(&self) -> bool {
        self.0.iter().any(Option::is_some)
    }

    pub(super) fn key(&self, scheme: usize) -> Option<&Key> {
        self.0.get(scheme)?.as_ref()
    }
}

#[derive(Clone, Debug)]
pub struct Key {
    bytes: SecretSlice<u8>,
    /// The public half of a composite secret.
    pub id: Option<String>,
}

impl Key {
    pub fn bytes(&self) -> &[u8] {
        self.bytes.expose_secret()
    }

    /// It names a webhook or a topic, and leaves the key to the certificate that each request names.
    pub fn needs_certificate(&self) -> bool {
        self.bytes().is_empty()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, strum::Display, ToSchema)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum KeyForm {
    /// The text itself, with any prefix.
    #[default]
    Text,
    /// The same, after HTML's special characters are decoded.
    HtmlText,
    /// `user:password`
    UserPassword,
    Hex,
    /// After an optional `whsec_`.
    Base64,
    /// `whpk_` and an Ed25519 key in base64.
    Whpk,
    /// An endpoint's id, a colon and a `whpk_` key.
    EndpointWhpk,
    /// An Ed25519 key in hex.
    HexPublicKey,
    /// A DER SubjectPublicKeyInfo in base64, with or without PEM's lines around it.
    Spki,
    /// A webhook's id, then perhaps a certificate to use in place of fetching one.
    WebhookId,
    /// The same with a topic's ARN.
    Topic,
}

impl KeyForm {
    pub fn read(self, text: &str) -> Option<Key> {
        let base64 = |text: &str| BASE64_NOPAD.decode(text.trim_end_matches('=').as_bytes()).ok();
        let hex = || HEXLOWER_PERMISSIVE.decode(text.as_bytes()).ok();
        let entities = [("&lt;", "<"), ("&gt;", ">"), ("&quot;", "\""), ("&#039;", "'"), ("&amp;", "&")];
        let bytes = match self {
            Self::Text => text.into(),
            Self::HtmlText => {
                entities.iter().fold(text.to_owned(), |text, (entity, plain)| text.replace(entity, plain)).into()
            }
            Self::UserPassword => text.contains(':').then(|| text.into())?,
            Self::Hex => hex()?,
            // `_` is not base64, so a public `whpk_` key can never become an HMAC key here.
            Self::Base64 => base64(text.trim_prefix("whsec_"))?,
            Self::Whpk => base64(text.strip_prefix("whpk_")?).filter(|key| key.len() == 32)?,
            Self::HexPublicKey => hex().filter(|key| key.len() == 32)?,
            Self::Spki => {
                let der =
                    base64(&text.lines().map(str::trim).filter(|line| !line.starts_with("-----")).collect::<String>())?;
                signature::ParsedPublicKey::new(&signature::ECDSA_P256_SHA256_ASN1, &der).ok().map(|_| der.clone())?
            }
            Self::EndpointWhpk => {
                let (id, key) = text.split_once(':').filter(|(id, _)| !id.contains('.'))?;
                return Some(Key { id: Some(id.trim().into()), ..Self::Whpk.read(key.trim())? });
            }
            Self::WebhookId | Self::Topic => return self.read_with_certificate(text),
        };
        (!bytes.is_empty()).then(|| Key { bytes: bytes.into(), id: None })
    }

    fn read_with_certificate(self, text: &str) -> Option<Key> {
        let (id, pem) = text.split_at(text.find("-----").unwrap_or(text.len()));
        let (id, (key, subject)) = (id.trim(), if pem.is_empty() { Default::default() } else { read_pem(pem)? });
        let is_right = match self {
            // Amazon's certificate signs for everyone's topics, so it proves nothing without one.
            Self::Topic if id.is_empty() => !key.is_empty() && !subject.contains("amazonaws"),
            Self::Topic => id.starts_with("arn:") && id.split(':').count() == 6 && id.contains(":sns:"),
            _ => (1..=50).contains(&id.len()) && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_'),
        };
        is_right.then(|| Key { bytes: key.into(), id: (!id.is_empty()).then(|| id.into()) })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Algorithm {
    /// The "signature" is the secret itself.
    Token,
    HmacSha1,
    #[default]
    HmacSha256,
    HmacSha512,
    Ed25519,
    /// Ed25519 over the SHA-256 of the content.
    Ed25519Sha256,
    EcdsaP256,
    RsaSha1,
    RsaSha256,
}

/// Checking a public-key signature is slow, so a request cannot ask for many.
const MOST_PUBLIC_KEY_CHECKS: usize = 4;

impl Algorithm {
    pub fn is_hmac(self) -> bool {
        matches!(self, Self::HmacSha1 | Self::HmacSha256 | Self::HmacSha512)
    }

    pub fn is_public_key(self) -> bool {
        !self.is_hmac() && self != Self::Token
    }

    /// The signature, where the key can make one.
    pub fn sign(self, key: &[u8], content: &[impl AsRef<[u8]>]) -> Option<Vec<u8>> {
        match self {
            Self::HmacSha1 => hmac::<Hmac<Sha1>>(key, content),
            Self::HmacSha256 => hmac::<Hmac<Sha256>>(key, content),
            Self::HmacSha512 => hmac::<Hmac<Sha512>>(key, content),
            _ => None,
        }
    }

    /// Whether any of the signatures is right. Secrets are compared in constant time.
    pub fn check(self, key: &[u8], content: &[impl AsRef<[u8]>], signatures: &[Vec<u8>]) -> bool {
        let algorithm: &dyn VerificationAlgorithm = match self {
            // Hashed first, so that not even the length is given away.
            Self::Token => {
                return signatures.iter().any(|token| Sha256::digest(token).ct_eq(&Sha256::digest(key)).into());
            }
            Self::HmacSha1 | Self::HmacSha256 | Self::HmacSha512 => {
                return self
                    .sign(key, content)
                    .is_some_and(|right| signatures.iter().any(|signature| signature.ct_eq(&right).into()));
            }
            Self::Ed25519 | Self::Ed25519Sha256 => &signature::ED25519,
            Self::EcdsaP256 => &signature::ECDSA_P256_SHA256_ASN1,
            Self::RsaSha1 => &signature::RSA_PKCS1_2048_8192_SHA1_FOR_LEGACY_USE_ONLY,
            Self::RsaSha256 => &signature::RSA_PKCS1_2048_8192_SHA256,
        };
        let whole = content.iter().map(AsRef::as_ref).collect::<Vec<_>>().concat();
        let message = if self == Self::Ed25519Sha256 { Sha256::digest(whole).to_vec() } else { whole };
        let key = UnparsedPublicKey::new(algorithm, key);
        signatures.iter().take(MOST_PUBLIC_KEY_CHECKS).any(|signature| key.verify(&message, signature).is_ok())
    }
}

fn hmac<M: Mac + KeyInit>(key: &[u8], content: &[impl AsRef<[u8]>]) -> Option<Vec<u8>> {
    Some(content.iter().fold(M::new_from_slice(key).ok()?, M::chain_update).finalize().into_bytes().to_vec())
}
