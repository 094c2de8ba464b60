//! Posts each pause and resumption to the operator, signed in the Standard Webhooks form.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::Timestamp;
use ring::hmac;
use serde_json::{Value, json};
use stockade_gateway::{Caller, UpstreamProxy};
use stockade_policy::Question;
use stockade_store::{Event, Home, Kind, SecretValue, Vault, Verdict};
use tokio::sync::{mpsc, oneshot};
use zeroize::Zeroizing;

use crate::RuntimeError;
use crate::engagement::plan::invalid;
use crate::engagement::state::Core;
use crate::engagement::{Notice, Plan};

const RULE: &str = "webhook";
const PATIENCE: Duration = Duration::from_secs(10);
/// In seconds, before each try.
const WAITS: [u64; 4] = [0, 1, 5, 30];
/// Far more than a receiver that is down for an hour misses.
const MAX_WAITING: usize = 1024;
/// For what still waits when the engagement ends.
const LAST_CALL: Duration = Duration::from_secs(5);

pub struct Webhook {
    url: Question,
    key: hmac::Key,
    caller: Caller,
}

/// Messages go out in order, and a slow receiver delays nothing else.
pub struct Outbox {
    messages: mpsc::Sender<Value>,
    emptied: oneshot::Receiver<()>,
}

impl Webhook {
    pub fn new(
        home: &Home,
        plan: &Plan,
        host_variable: fn(&str) -> Option<OsString>,
    ) -> Result<Option<Self>, RuntimeError> {
        let Some(settings) = &plan.settings.health.webhook else { return Ok(None) };
        let name = &settings.secret;
        let stored = Vault::open(home).get(name).map_err(RuntimeError::part)?;
        let secret = stored.or_else(|| Some(SecretValue::new(host_variable(name)?.into_vec())));
        let key = secret.as_ref().and_then(|secret| signing_key(secret.expose()));
        let key = key.ok_or_else(|| {
            invalid(format!(
                "the webhook's key {name} is missing, empty, or not base64 after `whsec_`; store it \
                 with `stockade secret set {name}`, or export it"
            ))
        })?;
        let policy = plan.policy().reaching(&settings.url.destination, RULE);
        let proxy = UpstreamProxy::from_env().map_err(RuntimeError::part)?;
        let caller = Caller::new(policy, proxy, &plan.shared.extra_roots_pem);
        Ok(Some(Self {
            url: settings.url.clone(),
            key,
            caller: caller.map_err(RuntimeError::part)?,
        }))
    }

    pub(in crate::engagement) fn start(self, core: &Arc<Core>) -> Outbox {
        let (messages, mut waiting) = mpsc::channel::<Value>(MAX_WAITING);
        let (done, emptied) = oneshot::channel();
        let own = core.clone();
        core.spawn(async move {
            let mut number = 0;
            while let Some(mut message) = waiting.recv().await {
                number += 1;
                message["data"]["engagement"] = own.name().into();
                self.deliver(&own, &format!("msg_{}_{number}", own.id()), &message).await;
            }
            done.send(())
        });
        Outbox { messages, emptied }
    }

    async fn deliver(&self, core: &Core, id: &str, message: &Value) {
        let (to, body) = (&self.url.destination, message.to_string());
        // The path is left out: it is often a secret.
        let event = |verdict| {
            let event = Event::new(Kind::Http, verdict, RULE).host(&to.host).port(to.port);
            event.method("POST").detail("id", id).detail("type", message["type"].clone())
        };
        let mut problem = String::new();
        for wait in WAITS {
            tokio::time::sleep(Duration::from_secs(wait)).await;
            if let Err(error) = core.audit.record(event(Verdict::Allow)).await {
                problem = error.to_string();
                continue;
            }
            let time = Timestamp::now().as_second().to_string();
            let headers = [
                ("content-type", "application/json".into()),
                ("webhook-id", id.into()),
                ("webhook-signature", signature(&self.key, id, &time, &body)),
                ("webhook-timestamp", time),
            ];
            let answer = self.caller.call(&self.url, &headers, Some(body.clone().into()), PATIENCE);
            problem = match answer.await {
                Ok(reply) if (200..300).contains(&reply.status) => return,
                Ok(reply) => format!("it answered {}", reply.status),
                Err(cause) => cause,
            };
            core.audit.note(event(Verdict::Flag).detail("reason", &*problem));
        }
        core.tell(Notice::Warning(&format!("the webhook did not take {id}: {problem}")));
    }
}

impl Outbox {
    pub fn post(&self, kind: &str, data: Value) {
        // Failed deliveries have been reported long before the queue is full.
        let _ = self
            .messages
            .try_send(json!({ "type": kind, "timestamp": Timestamp::now(), "data": data }));
    }

    pub(in crate::engagement) fn close(self, core: &Core) {
        drop(self.messages);
        if core
            .tasks
            .block_on(async { tokio::time::timeout(LAST_CALL, self.emptied).await })
            .is_err()
        {
            core.tell(Notice::Warning("the webhook did not take the last messages in time"));
        }
    }
}

fn signing_key(secret: &[u8]) -> Option<hmac::Key> {
    let bytes = Zeroizing::new(match secret.trim_ascii().strip_prefix(b"whsec_") {
        Some(encoded) => STANDARD.decode(encoded).ok()?,
        None => secret.trim_ascii().to_vec(),
    });
    (!bytes.is_empty()).then(|| hmac::Key::new(hmac::HMAC_SHA256, &bytes))
}

fn signature(key: &hmac::Key, id: &str, time: &str, body: &str) -> String {
    format!("v1,{}", STANDARD.encode(hmac::sign(key, format!("{id}.{time}.{body}").as_bytes())))
}
