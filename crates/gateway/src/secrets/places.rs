//! Where in a request credentials are found. No I/O.

use std::borrow::Cow;

use http::HeaderName;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use zeroize::Zeroizing;

/// Whether the decoy is replaced in this header. The list is closed: an origin may store or reflect any other.
pub fn is_auth_header(name: &HeaderName) -> bool {
    AUTH_HEADERS.contains(&name.as_str())
}

/// Whether a value in this header counts as a credential. Wider than [`is_auth_header`].
pub fn may_hold_credential(name: &HeaderName) -> bool {
    // Some servers read `_` as `-`.
    let name = if name.as_str().contains('_') {
        Cow::Owned(name.as_str().replace('_', "-"))
    } else {
        name.as_str().into()
    };
    AUTH_HEADERS.contains(&&*name) || CREDENTIAL_ENDINGS.iter().any(|ending| name.ends_with(ending))
}

/// The decoded parameters of a query. Some servers also split at `;`.
pub fn parameters(query: &str) -> impl Iterator<Item = (Cow<'_, str>, Cow<'_, str>)> {
    query.split(';').flat_map(|part| form_urlencoded::parse(part.as_bytes()))
}

pub fn is_credential_parameter(name: &str, value: &str) -> bool {
    let name: String =
        name.chars().filter(char::is_ascii_alphanumeric).map(|c| c.to_ascii_lowercase()).collect();
    (CREDENTIAL_PARAMETERS.contains(&&*name) && !value.is_empty())
        || (AMBIGUOUS_PARAMETERS.contains(&&*name) && value.len() >= AMBIGUOUS_VALUE_BYTES)
}

/// `target` with `name` set once, at the end. All else keeps its spelling.
pub fn with_parameter(target: &str, name: &str, value: &[u8]) -> Zeroizing<Vec<u8>> {
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    // Sized for the worst case, so that no copy of the value is left behind by growing.
    let mut output =
        Zeroizing::new(Vec::with_capacity(target.len() + 3 * (name.len() + value.len() + 1)));
    output.extend(path.bytes().chain(*b"?"));
    let is_other = |pair: &&str| {
        form_urlencoded::parse(pair.as_bytes()).next().is_some_and(|(key, _)| key != name)
    };
    for pair in query.split('&').filter(is_other) {
        output.extend(pair.bytes().chain(*b"&"));
    }
    let pieces = percent_encode(name.as_bytes(), RESERVED)
        .chain(["="])
        .chain(percent_encode(value, RESERVED));
    output.extend(pieces.flat_map(str::bytes));
    output
}

/// All that RFC 3986 does not leave unreserved.
pub const RESERVED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

const AUTH_HEADERS: &[&str] = &[
    "api-key",
    "api-token",
    "apikey",
    "authorization",
    "circle-token",
    "dd-api-key",
    "deploy-token",
    "fastly-key",
    "job-token",
    "ocp-apim-subscription-key",
    "private-token",
    "x-access-token",
    "x-api-key",
    "x-api-token",
    "x-auth-key",
    "x-auth-token",
    "x-consul-token",
    "x-figma-token",
    "x-functions-key",
    "x-goog-api-key",
    "x-jfrog-art-api",
    "x-nuget-apikey",
    "x-rapidapi-key",
    "x-shopify-access-token",
    "x-subscription-token",
    "x-vault-token",
    "xi-api-key",
];
const CREDENTIAL_ENDINGS: &[&str] = &[
    "access-token",
    "api-key",
    "api-token",
    "apikey",
    "auth-token",
    "authorization",
    "client-secret",
    "security-token",
];
/// In lower case and without punctuation.
const CREDENTIAL_PARAMETERS: &[&str] = &[
    "accesstoken",
    "apikey",
    "apitoken",
    "authorization",
    "authtoken",
    "awsaccesskeyid",
    "bearertoken",
    "clientsecret",
    "jobtoken",
    "oauthtoken",
    "password",
    "privatetoken",
    "refreshtoken",
    "subscriptionkey",
    "xamzcredential",
    "xapikey",
    "xgoogcredential",
];
/// These have innocent uses too, which mostly have short values.
const AMBIGUOUS_PARAMETERS: &[&str] = &["auth", "key", "secret", "sig", "token"];
const AMBIGUOUS_VALUE_BYTES: usize = 16;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_metadata_is_never_an_auth_header() {
        let name = HeaderName::from_static("x-amz-meta-api-key");
        assert!(!is_auth_header(&name) && may_hold_credential(&name));
        assert!(may_hold_credential(&HeaderName::from_static("private_token")));
        assert!(!may_hold_credential(&HeaderName::from_static("idempotency-key")));
    }

    #[test]
    fn credential_parameters_are_found_in_any_spelling() {
        let has_one =
            |query| parameters(query).any(|(name, value)| is_credential_parameter(&name, &value));
        assert!(
            ["API%5Fkey=1", "a=1;access_token=1", "$key=canary-0123456789"]
                .into_iter()
                .all(has_one)
        );
        assert!(
            !["key=colour", "page_token=canary-0123456789", "api_key="].into_iter().any(has_one)
        );
    }

    #[test]
    fn a_parameter_is_set_once() {
        assert_eq!(
            *with_parameter("/p?q=a+b&%6bey=old&key&z", "key", b"a&b"),
            b"/p?q=a+b&z&key=a%26b"
        );
        assert_eq!(*with_parameter("/p", "key", b"v"), b"/p?key=v");
    }
}
