//! What an operator can change while a sandbox runs: a narrower policy, and a pause.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use stockade_policy::{ConnectPermit, Destination, Policy, RequestPermit};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::sync::lock;

/// Fires when a connection must end at once.
pub type Cut = CancellationToken;

/// A permission that a live connection relies on.
#[derive(Clone)]
pub enum Need {
    /// The connection is open only to be told that it was refused.
    Nothing,
    Connect(Destination),
    /// Bytes go there unread, which a later path rule would forbid.
    Relay(Destination),
    Dial(Destination, SocketAddr),
    Request(Destination, Box<RequestPermit>),
    HostPort(u16),
    /// The secret of this name, which was sent there, is still in the vault.
    Secret(String, Destination),
}

pub struct Control {
    state: Arc<Mutex<State>>,
    paused: watch::Sender<bool>,
    /// Either of them pauses.
    closers: Mutex<Closers>,
    stopped: Cut,
}

#[derive(Default)]
struct Closers {
    operator: bool,
    engagement: bool,
}

/// While this lives, losing its need cuts its connection.
pub struct Lease {
    id: u64,
    cut: Cut,
    state: Arc<Mutex<State>>,
    paused: watch::Receiver<bool>,
}

impl Control {
    pub fn new(policy: Policy) -> Self {
        let state = State { policy: Arc::new(policy), leases: HashMap::new(), next_id: 0 };
        Self {
            state: Arc::new(Mutex::new(state)),
            paused: watch::Sender::new(false),
            closers: Mutex::default(),
            stopped: Cut::new(),
        }
    }

    pub fn policy(&self) -> Arc<Policy> {
        lock(&self.state).policy.clone()
    }

    /// A cut for a new connection. It also fires when the gateway stops.
    pub fn new_cut(&self) -> Cut {
        self.stopped.child_token()
    }

    pub fn lease(&self, need: Need, cut: &Cut) -> Lease {
        let mut state = lock(&self.state);
        // Policy may have been narrowed since the caller asked it.
        if !need.is_met(&state.policy) {
            cut.cancel();
        }
        let id = state.next_id;
        state.next_id += 1;
        state.leases.insert(id, (need, cut.clone()));
        Lease { id, cut: cut.clone(), state: self.state.clone(), paused: self.paused.subscribe() }
    }

    /// Replaces the policy, and returns the needs that are no longer met.
    pub fn narrow(&self, policy: Policy) -> Vec<Need> {
        let policy = Arc::new(policy);
        let mut state = lock(&self.state);
        state.policy = policy.clone();
        state.cut(|need| !need.is_met(&policy))
    }

    /// Cuts the connections on which any of these secrets is in use.
    pub fn cut_carrying(&self, names: &[String]) -> Vec<Need> {
        lock(&self.state).cut(|need| matches!(need, Need::Secret(name, _) if names.contains(name)))
    }

    pub fn cut_where(&self, is_lost: impl Fn(&Need) -> bool) -> Vec<Need> {
        lock(&self.state).cut(is_lost)
    }

    pub fn set_paused(&self, paused: bool) {
        self.close(|closers| closers.operator = paused);
    }

    pub fn set_held(&self, held: bool) {
        self.close(|closers| closers.engagement = held);
    }

    pub fn is_paused(&self) -> bool {
        *self.paused.borrow()
    }

    pub fn is_held(&self) -> bool {
        lock(&self.closers).engagement
    }

    fn close(&self, change: impl FnOnce(&mut Closers)) {
        let mut closers = lock(&self.closers);
        change(&mut closers);
        self.paused.send_replace(closers.operator || closers.engagement);
    }

    pub async fn until_running(&self) {
        if self.is_paused() {
            // The sender is ours, so waiting cannot fail.
            let _ = self.paused.subscribe().wait_for(|paused| !paused).await;
        }
    }

    pub fn stop(&self) {
        self.stopped.cancel();
    }
}

/// Completes when a paused gateway runs again.
pub type Resumption = std::pin::Pin<Box<dyn Future<Output = ()> + Send + Sync>>;

impl Lease {
    /// `None` unless the gateway is paused.
    pub fn resumption(&self) -> Option<Resumption> {
        let mut paused = (*self.paused.borrow()).then(|| self.paused.clone())?;
        Some(Box::pin(async move {
            let _ = paused.wait_for(|paused| !paused).await;
        }))
    }

    pub fn cut(&self) -> &Cut {
        &self.cut
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        lock(&self.state).leases.remove(&self.id);
    }
}

/// Runs `task` in the background until it ends or `cut` fires.
pub fn spawn_until(cut: &Cut, task: impl Future<Output: Send> + Send + 'static) {
    let cut = cut.clone();
    tokio::spawn(async move {
        // The cut is looked at first, so nothing more is passed on once it has fired.
        tokio::select! {
            biased;
            () = cut.cancelled() => {}
            _ = task => {}
        }
    });
}

struct State {
    policy: Arc<Policy>,
    leases: HashMap<u64, (Need, Cut)>,
    next_id: u64,
}

impl State {
    fn cut(&self, is_lost: impl Fn(&Need) -> bool) -> Vec<Need> {
        let lost: Vec<_> = self
            .leases
            .values()
            .filter(|(need, cut)| !cut.is_cancelled() && is_lost(need))
            .collect();
        lost.iter().for_each(|(_, cut)| cut.cancel());
        lost.into_iter().map(|(need, _)| need.clone()).collect()
    }
}

impl Need {
    /// `usual`, unless the permit is for a port of the host, which the network's rules do not cover.
    pub fn of(permit: &ConnectPermit, usual: Self) -> Self {
        if permit.is_host_port() { Self::HostPort(permit.destination().port) } else { usual }
    }

    fn is_met(&self, policy: &Policy) -> bool {
        let network = &policy.network;
        match self {
            Self::Connect(to) => network.connect(to).is_ok(),
            Self::Relay(to) => network.connect(to).is_ok_and(|permit| !permit.http_only()),
            Self::Dial(to, address) => {
                network.connect(to).is_ok_and(|permit| network.dial(&permit, *address).is_ok())
            }
            Self::Request(to, asked) => network
                .connect(to)
                .is_ok_and(|permit| network.request(&permit, asked.action(), asked.path()).is_ok()),
            Self::HostPort(port) => policy.sandbox.host_ports.contains(port),
            Self::Nothing | Self::Secret(..) => true,
        }
    }
}
