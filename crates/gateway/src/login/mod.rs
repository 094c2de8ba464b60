//! A subscription's login as a vault entry. The guest has a decoy for it, as for a key, and never refreshes it.

mod renew;
mod service;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
pub(crate) use renew::Renewer;
use serde_json::{Value, json};
pub use service::{SERVICES, Service};
use stockade_store::SecretValue;

use crate::secrets::decoy::Decoy;
use crate::secrets::token_body::TokenBody;

const VERSION: u64 = 1;
/// The field that holds the version, and tells a login from any other value.
const MARK: &str = "stockade_login";
/// For a token that does not say.
const USUAL_LIFETIME_SECONDS: i64 = 3600;
/// Some programs count in milliseconds. No date in seconds is this large.
const LEAST_MILLISECONDS: i64 = 100_000_000_000;
const ACCOUNT_CLAIM: &str = "/https:~1~1api.openai.com~1auth/chatgpt_account_id";

#[derive(Clone)]
pub struct Login {
    pub service: &'static Service,
    pub(crate) access_token: SecretValue,
    pub(crate) refresh_token: SecretValue,
    /// In seconds since 1970.
    pub(crate) expires: i64,
    /// When the gateway last refreshed it, likewise.
    pub(crate) refreshed_at: Option<i64>,
    pub(crate) account: Option<String>,
}

/// None quotes its input.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum LoginError {
    #[error("it is a login in a newer format than this Stockade reads; upgrade Stockade")]
    Newer,
    #[error("it is a damaged login; log in again with `stockade secret login`")]
    Damaged,
    #[error("it is not JSON")]
    NotJson,
    #[error("it holds no {0} login with an access token and a refresh token")]
    NoTokens(&'static str),
    #[error("it holds Stockade's decoys, and no real login")]
    Decoys,
}

impl Login {
    /// From the file in which an agent keeps it. With no expiry in it, it is refreshed on first use.
    pub fn import(service: &'static Service, file: &[u8]) -> Result<Self, LoginError> {
        let file = file.strip_prefix("\u{feff}".as_bytes()).unwrap_or(file);
        let Some(TokenBody::Json(json)) = &TokenBody::parse(file) else {
            return Err(LoginError::NotJson);
        };
        let mut places = service.places.iter().filter_map(|place| json.pointer(place));
        let login = places.find_map(|tokens| Self::read(service, tokens, None, 0));
        let login = login.ok_or(LoginError::NoTokens(service.name))?;
        let is_decoy = str::from_utf8(login.refresh_token.expose()).ok().and_then(Decoy::parse);
        if is_decoy.is_some() { Err(LoginError::Decoys) } else { Ok(login) }
    }

    /// `None` for a value that is no login.
    pub fn from_entry(value: &SecretValue) -> Result<Option<Self>, LoginError> {
        let body = value.expose().starts_with(b"{").then(|| TokenBody::parse(value.expose()));
        let Some(Some(TokenBody::Json(json))) = &body else { return Ok(None) };
        let Some(version) = json.get(MARK) else { return Ok(None) };
        if version.as_u64().is_some_and(|version| version > VERSION) {
            return Err(LoginError::Newer);
        }
        let service = json["service"].as_str().and_then(Service::named);
        service
            .and_then(|service| Self::read(service, json, None, 0))
            .map(|login| Some(Self { refreshed_at: json["refreshed_at"].as_i64(), ..login }))
            .ok_or(LoginError::Damaged)
    }

    pub fn to_entry(&self) -> SecretValue {
        let body = TokenBody::Json(json!({
            MARK: VERSION,
            "service": self.service.name,
            "access_token": text(&self.access_token),
            "refresh_token": text(&self.refresh_token),
            "expires": self.expires,
            "refreshed_at": self.refreshed_at,
            "account_id": self.account,
        }));
        SecretValue::new(&body.to_bytes()[..])
    }

    fn refresh_request(&self) -> TokenBody {
        TokenBody::Json(json!({
            "grant_type": "refresh_token",
            "refresh_token": text(&self.refresh_token),
            "client_id": self.service.client_id,
        }))
    }

    /// What the endpoint's reply makes of it.
    fn refreshed(&self, reply: &[u8], now: i64) -> Option<Self> {
        let Some(TokenBody::Json(json)) = &TokenBody::parse(reply) else { return None };
        let lifetime = json["expires_in"].as_i64().unwrap_or(USUAL_LIFETIME_SECONDS);
        let login = Self::read(self.service, json, Some(self), now.saturating_add(lifetime))?;
        Some(Self { refreshed_at: Some(now), ..login })
    }

    /// Programs spell the fields in three ways. What is missing is taken from `earlier`.
    fn read(
        service: &'static Service,
        tokens: &Value,
        earlier: Option<&Self>,
        expires: i64,
    ) -> Option<Self> {
        let field = |names: [&str; 3]| names.iter().find_map(|name| tokens.get(name));
        let token = |names| field(names)?.as_str().filter(|text| !text.is_empty());
        let access = token(["access_token", "accessToken", "access"])?;
        let refresh = token(["refresh_token", "refreshToken", "refresh"]).map(SecretValue::new);
        let claims = claims(access).unwrap_or_default();
        let stated = field(["expires", "expiresAt", "expires_at"]).or(claims.get("exp"));
        let account = tokens.get("account_id").or(tokens.get("accountId")).and_then(Value::as_str);
        let account = account.or(earlier.and_then(|earlier| earlier.account.as_deref()));
        Some(Self {
            service,
            access_token: SecretValue::new(access),
            refresh_token: refresh.or_else(|| Some(earlier?.refresh_token.clone()))?,
            expires: match stated.and_then(Value::as_i64) {
                Some(milliseconds @ LEAST_MILLISECONDS..) => milliseconds / 1000,
                seconds => seconds.unwrap_or(expires),
            },
            refreshed_at: None,
            account: account.or_else(|| claims.pointer(ACCOUNT_CLAIM)?.as_str()).map(Into::into),
        })
    }
}

/// Of a token that is a JWT. They are not verified: only its issuer relies on them.
fn claims(token: &str) -> Option<Value> {
    let payload = token.split('.').nth(1)?.trim_end_matches('=');
    serde_json::from_slice(&URL_SAFE_NO_PAD.decode(payload).ok()?).ok()
}

/// Tokens come out of JSON, so they are text.
fn text(token: &SecretValue) -> &str {
    str::from_utf8(token.expose()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    const V1: &str = include_str!("../../tests/fixtures/login-v1.json");

    fn parts(login: &Login) -> (&str, &str, i64, Option<&str>) {
        (
            text(&login.access_token),
            text(&login.refresh_token),
            login.expires,
            login.account.as_deref(),
        )
    }

    fn imported(service: &str, file: Value) -> Result<Login, LoginError> {
        Login::import(Service::named(service).unwrap(), file.to_string().as_bytes())
    }

    #[test]
    fn version_1_opens_and_a_newer_one_is_refused() {
        let open = |text: &str| Login::from_entry(&SecretValue::new(text));
        let login = open(V1).unwrap().unwrap();
        assert_eq!(parts(&login), ("canary-access", "canary-refresh", 1_800_000_000, Some("one")));
        assert_eq!(parts(&Login::from_entry(&login.to_entry()).unwrap().unwrap()), parts(&login));
        assert_eq!(open(r#"{"stockade_login":2}"#).err(), Some(LoginError::Newer));
        assert!(open(r#"{"access_token":"a","refresh_token":"r"}"#).unwrap().is_none());
    }

    #[test]
    fn each_agents_file_is_read_for_its_own_service_only() {
        let claims =
            json!({"exp": 99, "https://api.openai.com/auth": {"chatgpt_account_id": "one"}});
        let jwt = format!("e30.{}.c2ln", URL_SAFE_NO_PAD.encode(claims.to_string()));
        let tokens = json!({"tokens": {"access_token": jwt, "refresh_token": "r"}});
        let opencode = json!({"openai": {"access": jwt, "refresh": "r", "accountId": "one"}});
        for file in [tokens.clone(), json!({"providers": {"openai-codex": tokens}}), opencode] {
            assert_eq!(
                parts(&imported("chatgpt", file.clone()).unwrap()),
                (&*jwt, "r", 99, Some("one"))
            );
            assert_eq!(imported("claude", file).err(), Some(LoginError::NoTokens("claude")));
        }
        let claude =
            json!({"accessToken": "a", "refreshToken": "r", "expiresAt": 1_800_000_000_500_i64});
        let login = imported("claude", json!({"claudeAiOauth": claude})).unwrap();
        assert_eq!(parts(&login), ("a", "r", 1_800_000_000, None));
    }

    #[test]
    fn a_refresh_keeps_what_its_reply_leaves_out() {
        let login = Login::from_entry(&SecretValue::new(V1)).unwrap().unwrap();
        let renewed = login.refreshed(br#"{"access_token":"new","expires_in":60}"#, 5).unwrap();
        assert_eq!(parts(&renewed), ("new", "canary-refresh", 65, Some("one")));
        assert!(login.refreshed(br#"{"error":"invalid_grant"}"#, 5).is_none());
    }
}
