//! Signs requests with AWS Signature Version 4, so that the guest needs only decoy keys.

mod canonical;
mod scope;
#[cfg(test)]
mod tests;

use std::time::SystemTime;

use http::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};
use http::request::Parts;
use ring::{digest, hmac};
use zeroize::Zeroizing;

use scope::{GuestSignature, Scope};

const ALGORITHM: &str = "AWS4-HMAC-SHA256";
const CONTENT_SHA256: HeaderName = HeaderName::from_static("x-amz-content-sha256");
const DATE: HeaderName = HeaderName::from_static("x-amz-date");
const SECURITY_TOKEN: HeaderName = HeaderName::from_static("x-amz-security-token");

/// The real credentials. `region` and `service` override what the guest or the host name says.
pub struct SigningKey<'a> {
    pub access_key_id: &'a str,
    pub secret_access_key: &'a [u8],
    pub session_token: Option<&'a str>,
    pub region: Option<&'a str>,
    pub service: Option<&'a str>,
}

/// No message holds a credential or any text from the guest.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SignError {
    #[error(
        "the body is signed chunk by chunk, which cannot be re-signed; turn off chunked encoding \
         or payload signing in the AWS SDK"
    )]
    ChunkSigned,
    #[error("x-amz-content-sha256 is not valid; send one SHA-256 in hex, or UNSIGNED-PAYLOAD")]
    BadPayloadHash,
    #[error("the request uses SigV4a, which cannot be re-signed; use a single-region endpoint")]
    Asymmetric,
    #[error("a presigned URL cannot be re-signed; send the request without its signature")]
    Presigned,
    #[error("cannot tell the AWS {0} from the request or its host; set `{0}` on the secret")]
    UnknownScope(&'static str),
    #[error("the AWS {0} is not a plain name; correct it in the SDK or set `{0}` on the secret")]
    BadScope(&'static str),
    #[error("the AWS {0} holds characters that a header cannot carry; store it again")]
    BadCredential(&'static str),
    #[error("the system clock is out of range; set it")]
    BadClock,
}

/// The payload hash that the guest declared, which lets the body stream; the origin checks it.
/// `None` means that the caller must hash the body.
pub fn declared_payload_hash(headers: &HeaderMap) -> Result<Option<String>, SignError> {
    let mut values = headers.get_all(CONTENT_SHA256).iter();
    let Some(value) = values.next() else { return Ok(None) };
    if values.next().is_some() {
        return Err(SignError::BadPayloadHash);
    }
    let declared = value.to_str().map_err(|_| SignError::BadPayloadHash)?;
    let is_hash = declared.len() == 2 * digest::SHA256_OUTPUT_LEN
        && declared.bytes().all(|byte| byte.is_ascii_hexdigit());
    if is_hash || matches!(declared, "UNSIGNED-PAYLOAD" | "STREAMING-UNSIGNED-PAYLOAD-TRAILER") {
        Ok(Some(declared.to_owned()))
    } else if declared.starts_with("STREAMING-AWS4-") {
        Err(SignError::ChunkSigned)
    } else {
        Err(SignError::BadPayloadHash)
    }
}

/// Signs the request, replacing any signature, date and session token that the guest sent.
///
/// Call it after the last change to the path and headers. `host` is the `Host` or `:authority` as
/// the origin will see it, with its port if it has one. On an error the request is unchanged.
pub fn sign(
    parts: &mut Parts,
    host: &str,
    payload_hash: &str,
    key: &SigningKey,
    now: SystemTime,
) -> Result<(), SignError> {
    let query = canonical::query(parts.uri.query().unwrap_or_default())?;
    let guest = GuestSignature::parse(&parts.headers)?;
    let scope = Scope::choose(key, &guest, host)?;
    let now = jiff::Timestamp::try_from(now).map_err(|_| SignError::BadClock)?;
    let timestamp = now.strftime("%Y%m%dT%H%M%SZ").to_string();

    let mut headers = parts.headers.clone();
    headers.insert(DATE, timestamp.parse().map_err(|_| SignError::BadClock)?);
    // S3 and a few other services demand it, and the rest accept it.
    headers.insert(CONTENT_SHA256, payload_hash.parse().map_err(|_| SignError::BadPayloadHash)?);
    match key.session_token {
        Some(token) => headers.insert(SECURITY_TOKEN, sensitive(&[token], "session token")?),
        None => headers.remove(SECURITY_TOKEN),
    };

    let names = canonical::names_to_sign(&headers, guest.signed_headers);
    let signed_headers = names.join(";");
    let path = canonical::path(parts.uri.path(), scope.is_s3());
    let mut request = digest::Context::new(&digest::SHA256);
    request.update(format!("{}\n{path}\n{query}\n", parts.method).as_bytes());
    canonical::write_headers(&headers, &names, host, |bytes| request.update(bytes));
    request.update(format!("\n{signed_headers}\n{payload_hash}").as_bytes());

    let day = now.strftime("%Y%m%d").to_string();
    let steps = [&day, scope.region, scope.service, "aws4_request"];
    let credential_scope = steps.join("/");
    let request_hash = hex::encode(request.finish());
    let string_to_sign = format!("{ALGORITHM}\n{timestamp}\n{credential_scope}\n{request_hash}");
    let signature =
        hmac::sign(&derive_key(key.secret_access_key, steps), string_to_sign.as_bytes());

    let rest = format!(
        "/{credential_scope}, SignedHeaders={signed_headers}, Signature={}",
        hex::encode(signature)
    );
    let pieces = [ALGORITHM, " Credential=", key.access_key_id, &rest];
    headers.insert(AUTHORIZATION, sensitive(&pieces, "access key id")?);
    parts.headers = headers;
    Ok(())
}

fn derive_key(secret: &[u8], steps: [&str; 4]) -> hmac::Key {
    let seed = Zeroizing::new([b"AWS4", secret].concat());
    steps.iter().fold(hmac::Key::new(hmac::HMAC_SHA256, &seed), |key, step| {
        hmac::Key::new(hmac::HMAC_SHA256, hmac::sign(&key, step.as_bytes()).as_ref())
    })
}

/// A header value that is zeroed on drop, hidden from `Debug` and kept out of HTTP/2's table.
fn sensitive(pieces: &[&str], what: &'static str) -> Result<HeaderValue, SignError> {
    let bytes = bytes::Bytes::from_owner(Zeroizing::new(pieces.concat().into_bytes()));
    let mut value =
        HeaderValue::from_maybe_shared(bytes).map_err(|_| SignError::BadCredential(what))?;
    value.set_sensitive(true);
    Ok(value)
}
