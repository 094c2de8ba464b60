//! The state that every route shares.

use std::ops::Deref;
use std::path::{self, PathBuf};
use std::sync::Arc;

use ring::rand::{SecureRandom, SystemRandom};
use stockade_store::{Home, ServerStore};
use stockade_web::Hosts;
use tokio_util::sync::CancellationToken;

use crate::jobs::TERMINALS_PER_OWNER;
use crate::keys::Keys;
use crate::listen::max_connections;
use crate::monitoring::Metrics;
use crate::peers::Peers;
use crate::rate::{MAX_UNDER_WAY, Rates};
use crate::sandboxes::{Pool, Registry};
use crate::shares::{Shares, THREADS_PER_OWNER};
use crate::translate::Ceiling;
use crate::{Quotas, ServeError, Settings, audit};

const ID_CHARACTERS: usize = 8;

#[derive(Clone)]
pub struct App(Arc<Shared>);

pub struct Shared {
    pub home: Home,
    pub audit_streams: audit::Streams,
    pub reports: Shares<{ audit::REPORTS_PER_OWNER }>,
    pub metrics: Metrics,
    pub store: Arc<ServerStore>,
    pub keys: Keys,
    pub quotas: Quotas,
    pub ceiling: Ceiling,
    pub rates: Rates,
    pub peers: Arc<Peers>,
    pub requests: Shares<MAX_UNDER_WAY>,
    pub threads: Shares<THREADS_PER_OWNER>,
    /// So that one owner's queue of builds holds up nobody else's.
    pub builds: Shares<1>,
    pub terminals: Shares<TERMINALS_PER_OWNER>,
    pub sandboxes: Registry,
    pub pool: Pool,
    pub engagements: crate::engagements::Engagements,
    pub evaluations: Vec<PathBuf>,
    pub hosts: Hosts,
    /// Fires when the server takes no more connections. Endless streams must end on it.
    pub stopping: CancellationToken,
}

impl App {
    pub fn new(home: Home, settings: &Settings) -> Result<Self, ServeError> {
        let store = Arc::new(ServerStore::open(&home)?);
        Ok(Self(Arc::new(Shared {
            audit_streams: audit::Streams::default(),
            reports: Shares::default(),
            metrics: Metrics::new(&home)?,
            keys: Keys::new(home.clone(), store.clone(), settings.operator_key.as_deref()),
            quotas: settings.quotas,
            ceiling: Ceiling::load(&home, settings).map_err(ServeError::Setting)?,
            rates: Rates::new(settings.quotas.requests_per_second),
            peers: Arc::new(Peers::new(
                settings.quotas.connections_per_address.unwrap_or(max_connections() / 2),
                settings.quotas.wrong_keys_a_minute,
            )),
            requests: Shares::default(),
            threads: Shares::default(),
            builds: Shares::default(),
            terminals: Shares::default(),
            sandboxes: Registry::default(),
            pool: Pool::new(settings.pool),
            engagements: Default::default(),
            evaluations: settings
                .evaluations
                .iter()
                .map(path::absolute)
                .collect::<Result<_, _>>()?,
            hosts: Hosts::new(&settings.public_hosts),
            stopping: CancellationToken::new(),
            store,
            home,
        })))
    }
}

impl Deref for App {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

/// Such as `sbx-4k0t9zqa`.
pub fn new_id(prefix: &str) -> String {
    format!("{prefix}-{}", random_word(ID_CHARACTERS))
}

/// Whether [`new_id`] could have made `text`.
pub fn is_id(prefix: &str, text: &str) -> bool {
    text.split_once('-').is_some_and(|(start, word)| start == prefix && word.len() == ID_CHARACTERS)
}

/// Five bits for each character.
pub fn random_word(length: usize) -> String {
    const ALPHABET: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";
    let mut bytes = vec![0; length];
    SystemRandom::new().fill(&mut bytes).expect("getrandom(2) worked when the store was opened");
    bytes.iter().map(|byte| char::from(ALPHABET[usize::from(byte % 32)])).collect()
}
