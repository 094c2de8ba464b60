//! The Arena has no network, so a second process, which stays on the host's, calls the operator's
//! endpoint. Only that process reads the key. They speak in lines of JSON over its standard streams.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Write};
use std::process::{ChildStdin, ChildStdout, Stdio};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use stockade_eval::model::{Address, Api, Endpoint};
use stockade_sandbox::locks::locked;
use stockade_store::Home;
use tokio::sync::oneshot;

use crate::private::this_program;
use crate::{ArenaError, ModelChoice};

const ROLE: &str = "--as-arena-relay";
const GONE: &str = "the process that calls the model has ended";

type Outcome = Result<Value, String>;
/// `None` once the process has ended.
type Waiting = Mutex<Option<HashMap<u64, oneshot::Sender<Outcome>>>>;

pub struct Relay {
    pub model: String,
    pub api: Api,
    requests: Arc<Mutex<ChildStdin>>,
    waiting: Arc<Waiting>,
    count: AtomicU64,
}

/// A relay that nobody reads yet, since that takes a thread.
pub struct Unread(Relay, BufReader<ChildStdout>);

impl Unread {
    /// The process ends with this one.
    pub fn start(choice: &ModelChoice) -> Result<Self, ArenaError> {
        let mut command = this_program();
        let child = command.arg(ROLE).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let child = child.map_err(ArenaError::failed)?;
        let (mut requests, replies) =
            child.stdin.zip(child.stdout).ok_or(ArenaError::failed(GONE))?;
        let mut replies = BufReader::new(replies);
        send(&mut requests, choice).map_err(ArenaError::failed)?;
        let api: Result<Api, String> = receive(&mut replies).ok_or(ArenaError::failed(GONE))?;
        let relay = Relay {
            model: choice.name.clone(),
            api: api.map_err(ArenaError::Input)?,
            requests: Arc::new(requests.into()),
            waiting: Arc::new(Some(HashMap::new()).into()),
            count: 0.into(),
        };
        Ok(Self(relay, replies))
    }

    pub fn read(self) -> Relay {
        let Self(relay, mut replies) = self;
        let waiting = relay.waiting.clone();
        std::thread::spawn(move || {
            while let Some((number, outcome)) = receive::<(u64, Outcome)>(&mut replies) {
                if let Some(asker) = locked(&waiting).as_mut().and_then(|it| it.remove(&number)) {
                    let _ = asker.send(outcome);
                }
            }
            locked(&waiting).take();
        });
        relay
    }
}

impl Relay {
    pub async fn complete(&self, request: Value) -> Outcome {
        let (number, (asker, outcome)) =
            (self.count.fetch_add(1, Ordering::Relaxed), oneshot::channel());
        locked(&self.waiting).as_mut().ok_or(GONE)?.insert(number, asker);
        let requests = self.requests.clone();
        tokio::task::spawn_blocking(move || send(&mut *locked(&requests), &(number, request)));
        outcome.await.map_err(|_| GONE)?
    }
}

/// Call it first in `main`. In the relay's process it does not return.
pub fn run_if_relay() {
    if std::env::args_os().nth(1).is_none_or(|word| word != ROLE) {
        return;
    }
    let mut requests = io::stdin().lock();
    let endpoint = receive(&mut requests).ok_or(GONE.to_owned()).and_then(find_endpoint);
    let _ = send(&mut io::stdout().lock(), &endpoint.as_ref().map(|it| it.api));
    if let Ok(endpoint) = endpoint.map(Arc::new) {
        while let Some((number, request)) = receive::<(u64, Value)>(&mut requests) {
            let endpoint = endpoint.clone();
            std::thread::spawn(move || {
                let outcome = endpoint.complete(&request).map(|(reply, _)| reply);
                send(&mut io::stdout().lock(), &(number, outcome))
            });
        }
    }
    std::process::exit(0);
}

fn find_endpoint(ModelChoice { name, url, api, key }: ModelChoice) -> Result<Endpoint, String> {
    let home = Home::discover().map_err(|cause| cause.to_string())?;
    Endpoint::new(&home, &name, &Address { url, api, key }).map_err(|cause| cause.to_string())
}

fn send(stream: &mut impl Write, message: &impl Serialize) -> io::Result<()> {
    stream.write_all((serde_json::to_string(message)? + "\n").as_bytes())?;
    stream.flush()
}

fn receive<T: DeserializeOwned>(stream: &mut impl BufRead) -> Option<T> {
    serde_json::from_str(&stream.lines().next()?.ok()?).ok()
}
