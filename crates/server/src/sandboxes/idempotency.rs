//! Makes a create request that is sent twice give one sandbox.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::Duration;

use axum::http::HeaderMap;
use ring::hmac;
use serde::{Deserialize, Serialize};
use stockade_sandbox::locks::locked;

use crate::{ApiError, App, Caller, blocking};

const KIND: &str = "idempotency";
const MAX_KEY_BYTES: usize = 255;
const KEPT_FOR: Duration = Duration::from_secs(24 * 3600);

/// The names of the claims that are held.
static IN_PROGRESS: Mutex<BTreeSet<(String, String)>> = Mutex::new(BTreeSet::new());

pub enum Attempt {
    /// It has a claim if it has a key.
    First(Option<Claim>),
    /// The id of the sandbox that the first attempt made.
    Repeated(String),
}

/// Dropped unsettled, it leaves the key free for another attempt.
pub struct Claim {
    app: App,
    /// The owner, and a digest of the key.
    name: (String, String),
    request: String,
}

/// A stored format.
#[derive(Serialize, Deserialize)]
struct Settled {
    request: String,
    sandbox_id: String,
}

impl Claim {
    pub fn attempt(
        app: &App,
        caller: &Caller,
        headers: &HeaderMap,
        request: &str,
    ) -> Result<Attempt, ApiError> {
        let Some(key) = headers.get("idempotency-key").filter(|key| !key.is_empty()) else {
            return Ok(Attempt::First(None));
        };
        if key.len() > MAX_KEY_BYTES {
            let message = format!("an Idempotency-Key has at most {MAX_KEY_BYTES} bytes");
            return Err(ApiError::bad_request(message));
        }
        // The key is not stored, so the digest gives no way to guess at secrets in the request.
        let key = hmac::Key::new(hmac::HMAC_SHA256, key.as_bytes());
        let digest = |text: &str| hex::encode(hmac::sign(&key, text.as_bytes()));
        let name = (caller.owner.clone(), digest(""));
        if !locked(&IN_PROGRESS).insert(name.clone()) {
            let error = ApiError::conflict("a request with this Idempotency-Key is under way");
            return Err(error.code("idempotency_in_progress").retry_after(1));
        }
        let claim = Self { app: app.clone(), name, request: digest(request) };
        match app.store.get::<Settled>(KIND, &claim.name.0, &claim.name.1)? {
            None => Ok(Attempt::First(Some(claim))),
            Some(first) if first.request == claim.request => {
                Ok(Attempt::Repeated(first.sandbox_id))
            }
            Some(_) => {
                let error =
                    ApiError::unprocessable("this Idempotency-Key was used for another request");
                Err(error.code("idempotency_key_reused"))
            }
        }
    }

    /// A failure is only logged: an error would have the client create a second sandbox.
    pub async fn settle(self, sandbox_id: &str) {
        let settled = Settled { request: self.request.clone(), sandbox_id: sandbox_id.into() };
        let store =
            move || Ok(self.app.store.put_quickly(KIND, &self.name.0, &self.name.1, &settled)?);
        if let Err(error) = blocking(store).await {
            tracing::warn!(%error, "an idempotency key was not stored");
        }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        locked(&IN_PROGRESS).remove(&self.name);
    }
}

pub fn expire(app: &App) -> Result<(), ApiError> {
    Ok(app.store.expire(KIND, KEPT_FOR)?)
}
