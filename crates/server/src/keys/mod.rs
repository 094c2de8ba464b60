//! API keys. Each belongs to an owner, and only its hash is stored.

pub(crate) mod routes;

use std::sync::Arc;

use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use stockade_store::{AuditError, Event, Home, Kind, ServerStore, StorageError, Verdict, audit};
use subtle::ConstantTimeEq;
use utoipa::ToSchema;

use crate::app::random_word;
use crate::time::Time;

/// The owner whose keys may do what others' may not.
pub const OPERATOR: &str = "operator";
pub const KEY_VARIABLE: &str = "STOCKADE_API_KEY";
const KIND: &str = "key";
const PREFIX: &str = "stk_";
const ID_LENGTH: usize = 10;
/// 200 bits, so that a plain hash is as good as a slow one.
const SECRET_LENGTH: usize = 40;
/// Stands for the key in [`KEY_VARIABLE`].
const VARIABLE_ID: &str = "environment";
const MAX_KEYS_PER_OWNER: usize = 100;
const MAX_NAME_BYTES: usize = 128;

pub struct Keys {
    home: Home,
    store: Arc<ServerStore>,
    variable_hash: Option<String>,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct Key {
    pub key_id: String,
    pub owner_id: String,
    pub name: String,
    pub created_at: Time,
}

#[derive(Serialize, ToSchema)]
pub struct NewKey {
    #[serde(flatten)]
    pub key: Key,
    /// Shown this once.
    pub api_key: String,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    #[serde(flatten)]
    key: Key,
    sha256: String,
}

#[derive(Debug, thiserror::Error)]
pub enum KeyError {
    #[error("{0}")]
    Invalid(String),
    #[error("{0} has {MAX_KEYS_PER_OWNER} keys; revoke one first")]
    TooMany(String),
    #[error("no key has the id {0:?}")]
    Unknown(String),
    #[error(transparent)]
    Storage(#[from] StorageError),
    #[error(transparent)]
    Audit(#[from] AuditError),
}

impl Keys {
    pub fn open(home: &Home) -> Result<Self, StorageError> {
        Ok(Self::new(home.clone(), Arc::new(ServerStore::open(home)?), None))
    }

    pub(crate) fn new(home: Home, store: Arc<ServerStore>, operator_key: Option<&str>) -> Self {
        Self { home, store, variable_hash: operator_key.map(hash) }
    }

    /// An owner exists from its first key on. `by` is the owner who asks, if it is over the API.
    pub fn create(&self, owner: &str, name: &str, by: Option<&str>) -> Result<NewKey, KeyError> {
        let invalid = |problem: &str| KeyError::Invalid(problem.into());
        stockade_policy::label(owner).map_err(|why| invalid(&format!("the owner: {why}")))?;
        if name.len() > MAX_NAME_BYTES || name.contains(char::is_control) {
            return Err(invalid(&format!(
                "a key's name is one line of up to {MAX_NAME_BYTES} bytes"
            )));
        }
        if self.list(Some(owner))?.len() >= MAX_KEYS_PER_OWNER {
            return Err(KeyError::TooMany(owner.into()));
        }
        let key_id = random_word(ID_LENGTH);
        let api_key = format!("{PREFIX}{key_id}_{}", random_word(SECRET_LENGTH));
        let key =
            Key { key_id, owner_id: owner.into(), name: name.into(), created_at: Time::now() };
        self.record("key.create", &key, by)?;
        let stored = Stored { key: key.clone(), sha256: hash(&api_key) };
        self.store.put(KIND, owner, &key.key_id, &stored)?;
        Ok(NewKey { key, api_key })
    }

    /// One owner's, or everyone's.
    pub fn list(&self, owner: Option<&str>) -> Result<Vec<Key>, StorageError> {
        owner.map_or_else(|| self.store.list_all(KIND), |owner| self.store.list(KIND, owner))
    }

    /// With `owner`, anyone else's key is unknown.
    pub fn revoke(&self, owner: Option<&str>, id: &str, by: Option<&str>) -> Result<Key, KeyError> {
        let key = self.store.find::<Key>(KIND, id)?;
        let key = key.filter(|key| owner.is_none_or(|owner| owner == key.owner_id));
        // A whole key, given by mistake, is not repeated.
        let key = key.ok_or_else(|| KeyError::Unknown(id.chars().take(ID_LENGTH + 4).collect()))?;
        // First, since a full log must not keep a key alive.
        self.store.remove(KIND, &key.owner_id, id)?;
        self.record("key.revoke", &key, by)?;
        Ok(key)
    }

    /// The store is read each time, so a revocation holds at once, whichever process made it.
    pub(crate) fn check(&self, presented: &str) -> Result<Option<Key>, StorageError> {
        let presented_hash = hash(presented);
        let matches = |known: &str| bool::from(known.as_bytes().ct_eq(presented_hash.as_bytes()));
        if self.variable_hash.as_deref().is_some_and(matches) {
            let (key_id, owner_id) = (VARIABLE_ID.into(), OPERATOR.into());
            return Ok(Some(Key {
                key_id,
                owner_id,
                name: String::new(),
                created_at: Time::now(),
            }));
        }
        let id = presented.strip_prefix(PREFIX).and_then(|rest| rest.get(..ID_LENGTH));
        let stored = id.map(|id| self.store.find::<Stored>(KIND, id)).transpose()?.flatten();
        Ok(stored.filter(|stored| matches(&stored.sha256)).map(|stored| stored.key))
    }

    pub(crate) fn is_active(&self, id: &str) -> bool {
        id == VARIABLE_ID || matches!(self.store.find::<Key>(KIND, id), Ok(Some(_)))
    }

    /// Makes one only if the operator has none.
    pub(crate) fn first_operator_key(&self) -> Result<Option<NewKey>, KeyError> {
        let has_one = self.variable_hash.is_some() || !self.list(Some(OPERATOR))?.is_empty();
        (!has_one).then(|| self.create(OPERATOR, "first start", None)).transpose()
    }

    fn record(&self, rule: &str, key: &Key, by: Option<&str>) -> Result<(), AuditError> {
        let event = Event::new(Kind::Secret, Verdict::Allow, rule).detail("key_id", &*key.key_id);
        let event = event.detail("owner", &*key.owner_id).detail("by", by);
        audit::record_operator_action(&self.home, event)
    }
}

fn hash(key: &str) -> String {
    hex::encode(digest(&SHA256, key.as_bytes()))
}
