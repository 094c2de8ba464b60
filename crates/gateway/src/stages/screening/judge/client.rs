//! Puts one question to a model that policy names. Every call is on record first.

use std::sync::Arc;

use stockade_policy::{JudgePolicy, Policy};
use stockade_store::{Event, Kind, Verdict};
use tokio::time::timeout;

use super::wire;
use crate::control::Control;
use crate::gateway::{Core, GatewayConfig, GatewayError};
use crate::record::At;
use crate::rejection::{Rejection, rule};
use crate::secrets::decoy::Decoy;
use crate::upstream::Upstream;
use crate::web::body::Body;

const MAX_ANSWER_BYTES: usize = 256 << 10;

/// It dials under a policy of its own, so that its host stays closed to the guest.
pub struct ModelClient {
    pub settings: JudgePolicy,
    /// The key that names it in the policy.
    key: &'static str,
    control: Arc<Control>,
    upstream: Upstream,
}

pub enum AskError {
    /// Stockade could not ask.
    NotAsked(Rejection),
    /// Why the model gave no message. It quotes nothing of the answer.
    NoAnswer(String),
}

impl ModelClient {
    pub fn new(
        config: &GatewayConfig,
        settings: &JudgePolicy,
        key: &'static str,
    ) -> Result<Self, GatewayError> {
        let control = Arc::new(Control::new(config.policy.reaching(&settings.destination, key)));
        let proxy = config.upstream_proxy.clone();
        let upstream = Upstream::new(control.clone(), proxy, &config.extra_roots_pem)?;
        Ok(Self { settings: settings.clone(), key, control, upstream })
    }

    pub fn narrow(&self, policy: &Policy) {
        self.control.narrow(policy.reaching(&self.settings.destination, self.key));
    }

    pub fn stop(&self) {
        self.control.stop();
    }

    /// The model's message, less any thinking and code fence. `question` must hold no secret.
    pub async fn ask(
        &self,
        core: &Core,
        kind: Kind,
        instructions: &str,
        question: &str,
    ) -> Result<String, AskError> {
        let JudgePolicy { destination, tls, target, model, secret, api, .. } = &self.settings;
        core.control.until_running().await;
        let permit = self.control.policy().network.connect(destination).map_err(no_answer)?;
        let event = Event::new(kind, Verdict::Allow, rule::JUDGE_CALL)
            .at(destination)
            .method("POST")
            .path(target.split('?').next().unwrap_or_default())
            .detail("model", &**model)
            .detail("secret", secret.as_deref())
            .detail("bytes", question.len());
        core.recorder.record(event).await.map_err(|error| AskError::NotAsked(error.into()))?;

        let key = secret.as_ref().map(|name| core.secrets.value(name, Decoy::Secret));
        let key = key.transpose().map_err(AskError::NotAsked)?;
        let request = wire::request(&self.settings, key.as_ref(), instructions, question);
        let mut request = request.map_err(no_answer)?;
        self.upstream.pool.expire();
        let exchange = async {
            let sent = self.upstream.send(&permit, *tls, &mut request, &core.buffers).await;
            let (reply, _in_use) = sent.map_err(no_answer)?;
            if !reply.status().is_success() {
                return Err(no_answer(format_args!("it answered {}", reply.status())));
            }
            let mut body = Body::Incoming(reply.into_body());
            body.read_whole(MAX_ANSWER_BYTES, &core.buffers).await.map_err(no_answer)
        };
        let reply = timeout(self.settings.timeout, exchange).await;
        let reply = reply.map_err(|_| no_answer("it did not answer in time"))??;
        wire::message(*api, &reply).map_err(no_answer)
    }
}

impl AskError {
    /// `failure` words the model's own faults.
    pub fn or(self, failure: impl FnOnce(String) -> Rejection) -> Rejection {
        match self {
            Self::NotAsked(rejection) => rejection,
            Self::NoAnswer(cause) => failure(cause),
        }
    }
}

fn no_answer(cause: impl std::fmt::Display) -> AskError {
    AskError::NoAnswer(cause.to_string())
}
