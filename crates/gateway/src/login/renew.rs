//! Refreshes a login that is about to expire, and puts the new tokens in the vault.
//!
//! A refresh token works once. So sandboxes take turns, and a refresh that has begun is finished
//! even if its request is dropped or its sandbox ends.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use http::header::{CONTENT_LENGTH, CONTENT_TYPE, HOST, USER_AGENT};
use http::{Request, StatusCode};
use jiff::Timestamp;
use stockade_policy::Destination;
use stockade_store::{Event, Kind, SecretValue, Verdict};
use tokio::runtime::Handle;
use tokio::time::timeout;

use super::Login;
use crate::control::Control;
use crate::gateway::{Core, GatewayConfig};
use crate::limits;
use crate::record::At;
use crate::rejection::Rejection;
use crate::sync::lock;
use crate::upstream::{Upstream, UpstreamProxy};
use crate::web::body::Body;
use crate::web::headers;

/// Room for a slow request, and for a clock that is a little behind.
const EARLY_SECONDS: i64 = 120;
const PATIENCE: Duration = Duration::from_secs(30);
/// However often the guest asks, the endpoint is not asked again sooner.
const PAUSE: Duration = Duration::from_secs(10);
const RULE: &str = "login-refresh";

pub struct Renewer {
    proxy: UpstreamProxy,
    extra_roots_pem: Vec<u8>,
    /// So that many requests wait on no more than one thread.
    queue: Arc<tokio::sync::Mutex<()>>,
    /// The latest for each vault entry. Held during a refresh.
    attempts: Mutex<HashMap<String, Attempt>>,
}

struct Attempt {
    at: Instant,
    outcome: Result<(), Rejection>,
    /// The refresh token that was spent, and the login that it bought, if the vault could not take that.
    unstored: Option<(SecretValue, Login)>,
}

impl Renewer {
    pub fn new(config: &GatewayConfig) -> Self {
        let (proxy, extra_roots_pem) =
            (config.upstream_proxy.clone(), config.extra_roots_pem.clone());
        Self { proxy, extra_roots_pem, queue: Arc::default(), attempts: Mutex::default() }
    }

    /// Returns once the entry `name`, if it is a login, has an access token that is still good.
    pub async fn ensure_fresh(core: &Arc<Core>, name: &str) -> Result<(), Rejection> {
        let Some(login) = core.secrets.login(name).filter(is_due) else { return Ok(()) };
        let turn = core.renewer.queue.clone().lock_owned().await;
        let (core, name, tasks) = (core.clone(), name.to_owned(), Handle::current());
        let work = move || (core.renewer.attempt(&core, name, &tasks), turn).0;
        let outcome =
            tokio::task::spawn_blocking(work).await.unwrap_or_else(|error| Err(failed(error)));
        if login.expires > now() { Ok(()) } else { outcome }
    }

    /// Blocks while a refresh is under way.
    pub fn settle(&self) {
        drop(lock(&self.attempts));
    }

    fn attempt(&self, core: &Core, name: String, tasks: &Handle) -> Result<(), Rejection> {
        let mut attempts = lock(&self.attempts);
        let Some(vault) = core.secrets.vault() else { return Ok(()) };
        let _turn = vault.take_turn().map_err(failed)?;
        core.secrets.sync().map_err(failed)?;
        let Some(login) = core.secrets.login(&name).filter(is_due) else { return Ok(()) };
        let renewed = match attempts.get(&name) {
            Some(Attempt { unstored: Some((spent, renewed)), .. })
                if spent.expose() == login.refresh_token.expose() =>
            {
                Ok(renewed.clone())
            }
            Some(Attempt { at, outcome, .. }) if at.elapsed() < PAUSE => return outcome.clone(),
            _ => tasks.block_on(self.refresh(core, &name, &login)),
        };
        let mut unstored = None;
        let outcome = renewed.and_then(|renewed| {
            if let Err(error) = vault.rotate(&name, &renewed.to_entry()) {
                unstored = Some((login.refresh_token, renewed));
                return Err(failed(error));
            }
            core.secrets.sync().map_err(failed)
        });
        if let Err(refusal) = &outcome {
            let event = Event { verdict: Verdict::Flag, ..refusal.event(Kind::Secret) };
            core.recorder.note(event.detail("secret", &*name));
        }
        attempts.insert(name, Attempt { at: Instant::now(), outcome: outcome.clone(), unstored });
        outcome
    }

    /// It dials under a policy of its own, so that the endpoint stays closed to the guest.
    async fn refresh(&self, core: &Core, name: &str, login: &Login) -> Result<Login, Rejection> {
        let service = login.service;
        let endpoint = Destination::parse(service.token_host, 443)?;
        let policy = core.control.policy().reaching(&endpoint, RULE);
        let permit = policy.network.connect(&endpoint).map_err(|refusal| failed(refusal.reason))?;
        let event = Event::new(Kind::Secret, Verdict::Allow, RULE).at(&endpoint).method("POST");
        core.recorder.record(event.path(service.token_path).detail("secret", name)).await?;

        let body = login.refresh_request().to_bytes();
        let request = Request::post(service.token_path)
            .header(HOST, service.token_host)
            .header(USER_AGENT, headers::OWN_USER_AGENT)
            .header(CONTENT_TYPE, "application/json")
            .header(CONTENT_LENGTH, body.len());
        let mut request = request.body(Body::whole(body)).map_err(failed)?;
        let control = Arc::new(Control::new(policy));
        let upstream = Upstream::new(control.clone(), self.proxy.clone(), &self.extra_roots_pem);
        // A budget of its own, which the guest cannot have used up.
        let budget = Arc::new(tokio::sync::Semaphore::new(2 * limits::REFRESH_BODY_BYTES));
        let exchange = async {
            let upstream = upstream.map_err(failed)?;
            let (reply, _in_use) =
                upstream.send(&permit, true, &mut request, &budget).await.map_err(failed)?;
            match reply.status() {
                StatusCode::BAD_REQUEST | StatusCode::UNAUTHORIZED => Err(expired(name, login)),
                status if !status.is_success() => {
                    Err(failed(format_args!("{endpoint} answered {status}")))
                }
                _ => {
                    let mut body = Body::Incoming(reply.into_body());
                    body.read_whole(limits::REFRESH_BODY_BYTES, &budget).await.map_err(failed)
                }
            }
        };
        let reply = timeout(PATIENCE, exchange).await;
        control.stop();
        let reply =
            reply.map_err(|_| failed(format_args!("{endpoint} did not answer in time")))??;
        login.refreshed(&reply, now()).ok_or_else(|| failed("the reply holds no access token"))
    }
}

fn is_due(login: &Login) -> bool {
    let soon = now() + EARLY_SECONDS;
    // An expiry that was worked out on a clock that has since been set back is too late.
    login.expires <= soon || login.refreshed_at.is_some_and(|refreshed| refreshed > soon)
}

fn now() -> i64 {
    Timestamp::now().as_second()
}

fn expired(name: &str, Login { service, .. }: &Login) -> Rejection {
    let entry = if name == service.entry { String::new() } else { format!(" --name {name}") };
    Rejection::refused("login-expired", format!("the login {name} has expired or was revoked"))
        .remedy(format!("on the host, run `stockade secret login {}{entry}`", service.name))
}

fn failed(cause: impl std::fmt::Display) -> Rejection {
    Rejection::unavailable("login-unavailable", format!("the login cannot be refreshed: {cause}"))
        .remedy("retry")
}
