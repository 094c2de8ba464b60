//! The real values behind a sandbox's decoys.

pub(crate) mod decoy;
mod known;
pub(crate) mod places;
pub(crate) mod token_body;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex};

use decoy::Decoy;
pub(crate) use known::Known;
use stockade_guard::{MIN_VALUE_BYTES, Scrubber};
use stockade_policy::{DECOY, Policy};
use stockade_store::{Home, SecretValue, Vault, VaultError};

use crate::limits;
use crate::login::{Login, LoginError, SERVICES};
use crate::rejection::{Rejection, rule};
use crate::sync::lock;

/// Clones share one state, so a rotation or a new token is seen by all.
#[derive(Clone)]
pub struct Secrets(Arc<Shared>);

#[derive(Debug, thiserror::Error)]
pub enum SecretsError {
    #[error(
        "the secret {0} has no value. Store one with `stockade secret set {0}`, or set the variable {0}"
    )]
    Missing(String),
    #[error("the login {0} is not in the vault. Store it with `stockade secret login {1}`")]
    NoLogin(String, &'static str),
    #[error("the secret {0} cannot be used: {1}")]
    Login(String, LoginError),
    #[error(transparent)]
    Vault(#[from] VaultError),
}

impl Secrets {
    /// Takes each secret from the vault, or else from the host's variable of that name.
    pub fn load(
        policy: &Policy,
        home: &Home,
        host_variable: impl Fn(&str) -> Option<Vec<u8>>,
    ) -> Result<Self, SecretsError> {
        let vault = Vault::open(home);
        let mut state = State::default();
        let bound = policy.secrets.iter().flat_map(|binding| {
            std::iter::once(binding.name.as_str()).chain(binding.variables().skip(1))
        });
        // A judge's key has no decoy and no host: only the gateway itself uses it.
        let names: Vec<&str> = bound.chain(policy.judge_secrets()).collect();
        if !names.is_empty() {
            // Read before the values, so that a change in between is picked up later.
            state.generation = vault.generation()?;
        }
        for name in names {
            let stored = vault.get(name)?;
            let slot = match stored {
                Some(value) => Slot::stored(value)
                    .map_err(|error| SecretsError::Login(name.to_owned(), error))?,
                None => {
                    let value = host_variable(name).map(SecretValue::new).and_then(trimmed);
                    Slot { value: Some(value.ok_or_else(|| missing(name))?), ..Slot::default() }
                }
            };
            state.slots.insert(name.to_owned(), slot);
        }
        let variables = policy
            .secrets
            .iter()
            .flat_map(|binding| binding.variables())
            .map(str::to_owned)
            .collect();
        let vault = state.slots.values().any(|slot| slot.in_vault).then_some(vault);
        Ok(Self(Arc::new(Shared {
            vault,
            variables,
            cookie_hasher: RandomState::new(),
            state: Mutex::new(state),
        })))
    }

    /// The guest's variables, each with the decoy.
    pub fn guest_env(&self) -> Vec<(String, String)> {
        self.0.variables.iter().map(|name| (name.clone(), DECOY.to_owned())).collect()
    }

    /// Masks every value known at this moment.
    pub fn scrubber(&self) -> Arc<Scrubber> {
        self.known().scrubber.clone()
    }

    /// The secrets whose values are in `data`.
    pub fn names_in(&self, data: &[u8]) -> Vec<String> {
        if self.scrubber().scrub(data).is_none() {
            return Vec::new();
        }
        let is_there = |value: &SecretValue| Scrubber::new(&[value.expose()]).scrub(data).is_some();
        let state = lock(&self.0.state);
        let found =
            state.slots.iter().filter(|(_, slot)| slot.value.as_ref().is_some_and(is_there));
        found.map(|(name, _)| name.clone()).collect()
    }

    /// For the operator, once, at launch.
    pub fn warnings(&self) -> Vec<String> {
        let state = lock(&self.0.state);
        let is_short = |slot: &Slot| {
            slot.value.as_ref().is_some_and(|value| !Scrubber::covers(value.expose()))
        };
        let short = state.slots.iter().filter(|(_, slot)| is_short(slot)).map(|(name, _)| name);
        short
            .map(|name| {
                format!(
                    "{name} has under {MIN_VALUE_BYTES} bytes, too few to mask if a host echoes it"
                )
            })
            .collect()
    }

    /// The names of those that came from the vault.
    pub fn vault_entries(&self) -> Vec<String> {
        let state = lock(&self.0.state);
        state.slots.iter().filter(|(_, slot)| slot.in_vault).map(|(name, _)| name.clone()).collect()
    }

    pub(crate) fn known(&self) -> Arc<Known> {
        let state = &mut *lock(&self.0.state);
        let current = state.slots.values().flat_map(Slot::values);
        let tokens = state.tokens.iter().map(|token| &token.value);
        let all = current.chain(tokens).chain(&state.retired).chain(&state.derived);
        state.known.get_or_insert_with(|| Arc::new(Known::new(all))).clone()
    }

    /// Whether `text` is, or holds, a value that must not reach the guest.
    pub(crate) fn is_in(&self, text: &[u8]) -> bool {
        // The scrubber leaves out the shortest values.
        let is_it = |slot: &Slot| slot.value.as_ref().is_some_and(|value| value.expose() == text);
        self.scrubber().scrub(text).is_some() || lock(&self.0.state).slots.values().any(is_it)
    }

    pub(crate) fn uses_vault(&self) -> bool {
        self.0.vault.is_some()
    }

    pub(crate) fn vault(&self) -> Option<&Vault> {
        self.0.vault.as_ref()
    }

    /// As of the last look at the vault. `None` if the secret is no login.
    pub(crate) fn login(&self, name: &str) -> Option<Login> {
        lock(&self.0.state).slots.get(name)?.login.clone()
    }

    /// Catches up with rotations and removals.
    pub(crate) fn sync(&self) -> Result<(), VaultError> {
        let Some(vault) = &self.0.vault else { return Ok(()) };
        let generation = vault.generation()?;
        let state = &mut *lock(&self.0.state);
        if generation == state.generation {
            return Ok(());
        }
        for (name, slot) in state.slots.iter_mut().filter(|(_, slot)| slot.in_vault) {
            // A login that cannot be read is as good as removed.
            let latest = vault.get(name)?.and_then(|value| Slot::stored(value).ok());
            let old = std::mem::replace(
                slot,
                latest.unwrap_or(Slot { in_vault: true, ..Slot::default() }),
            );
            if !old.values().map(SecretValue::expose).eq(slot.values().map(SecretValue::expose)) {
                for value in old.values() {
                    push_bounded(&mut state.retired, value.clone(), limits::RETIRED_VALUES);
                }
                state.known = None;
            }
        }
        state.generation = generation;
        Ok(())
    }

    /// The names that were in the vault at launch and are not now.
    pub(crate) fn removed(&self) -> Vec<String> {
        let state = lock(&self.0.state);
        state
            .slots
            .iter()
            .filter(|(_, slot)| slot.value.is_none())
            .map(|(name, _)| name.clone())
            .collect()
    }

    pub(crate) fn removal(name: &str) -> Rejection {
        let reason = format!("the secret {name} was removed from the vault");
        Rejection::refused(rule::SECRET_UNAVAILABLE, reason)
            .remedy(format!("stockade secret set {name}"))
    }

    /// What `decoy` stands for under the secret `name`. Its tokens are lost with it.
    pub(crate) fn value(&self, name: &str, decoy: Decoy) -> Result<SecretValue, Rejection> {
        self.sync().map_err(|_| {
            Rejection::unavailable(
                rule::SECRET_UNAVAILABLE,
                format!("the vault cannot be read to get {name}"),
            )
            .remedy("run `stockade secret list` on the host to see why")
        })?;
        let state = lock(&self.0.state);
        let value = state.slots.get(name).and_then(|slot| slot.value.as_ref());
        let value = value.ok_or_else(|| Self::removal(name))?;
        match decoy {
            Decoy::Secret => Ok(value.clone()),
            Decoy::Token(id) => {
                let token = state.tokens.iter().find(|token| token.id == id && token.owner == name);
                token.map(|token| token.value.clone()).ok_or_else(unknown_token)
            }
        }
    }

    /// The secret whose refresh endpoint issued a token.
    pub(crate) fn owner_of(&self, id: u64) -> Result<String, Rejection> {
        let state = lock(&self.0.state);
        state
            .tokens
            .iter()
            .find(|token| token.id == id)
            .map(|token| token.owner.clone())
            .ok_or_else(unknown_token)
    }

    /// Keeps a token that was issued for the secret `owner`, and returns what the guest gets in its place.
    pub(crate) fn hold_token(&self, owner: &str, value: SecretValue) -> Decoy {
        let state = &mut *lock(&self.0.state);
        let is_same =
            |token: &Token| token.owner == owner && token.value.expose() == value.expose();
        // A token that is issued again goes to the back of the queue, under its old decoy.
        let token = state
            .tokens
            .iter()
            .position(is_same)
            .and_then(|at| state.tokens.remove(at))
            .unwrap_or_else(|| {
                state.known = None;
                state.tokens_issued += 1;
                Token { id: state.tokens_issued, owner: owner.to_owned(), value }
            });
        let decoy = Decoy::Token(token.id);
        if let Some(oldest) = push_bounded(&mut state.tokens, token, limits::HELD_TOKENS) {
            push_bounded(&mut state.derived, oldest.value, limits::DERIVED_VALUES);
        }
        decoy
    }

    /// Scrubs from now on an encoded form that is about to be sent.
    pub(crate) fn remember_derived(&self, form: &[u8]) {
        let mut state = lock(&self.0.state);
        if !state.derived.iter().any(|known| known.expose() == form) {
            push_bounded(&mut state.derived, SecretValue::new(form), limits::DERIVED_VALUES);
            state.known = None;
        }
    }

    /// `pair` is a cookie's `name=value`.
    pub(crate) fn remember_cookie(&self, pair: &[u8]) {
        if !self.was_cookie_issued(pair) {
            let hash = self.0.cookie_hasher.hash_one(pair);
            push_bounded(&mut lock(&self.0.state).cookies, hash, limits::ISSUED_COOKIES);
        }
    }

    pub(crate) fn was_cookie_issued(&self, pair: &[u8]) -> bool {
        lock(&self.0.state).cookies.contains(&self.0.cookie_hasher.hash_one(pair))
    }
}

struct Shared {
    /// Absent when no secret came from it.
    vault: Option<Vault>,
    variables: BTreeSet<String>,
    cookie_hasher: RandomState,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    generation: u64,
    slots: BTreeMap<String, Slot>,
    retired: VecDeque<SecretValue>,
    derived: VecDeque<SecretValue>,
    tokens: VecDeque<Token>,
    tokens_issued: u64,
    cookies: VecDeque<u64>,
    /// Built from all of the above when next needed.
    known: Option<Arc<Known>>,
}

#[derive(Default)]
struct Slot {
    /// `None` once removed from the vault. The host's variable never takes its place.
    value: Option<SecretValue>,
    in_vault: bool,
    /// With one, `value` is its access token.
    login: Option<Login>,
}

impl Slot {
    fn stored(value: SecretValue) -> Result<Self, LoginError> {
        let login = Login::from_entry(&value)?;
        let value = login.as_ref().map_or(value, |login| login.access_token.clone());
        Ok(Self { value: Some(value), in_vault: true, login })
    }

    fn values(&self) -> impl Iterator<Item = &SecretValue> {
        self.value.iter().chain(self.login.iter().map(|login| &login.refresh_token))
    }
}

struct Token {
    id: u64,
    owner: String,
    value: SecretValue,
}

fn missing(name: &str) -> SecretsError {
    match SERVICES.iter().find(|service| service.entry == name) {
        Some(service) => SecretsError::NoLogin(name.to_owned(), service.name),
        None => SecretsError::Missing(name.to_owned()),
    }
}

/// A variable that was read from a file often ends in a line break.
fn trimmed(value: SecretValue) -> Option<SecretValue> {
    let bytes = value.expose().trim_ascii();
    (!bytes.is_empty()).then(|| SecretValue::new(bytes))
}

/// Returns the oldest item if it had to go.
fn push_bounded<T>(queue: &mut VecDeque<T>, item: T, limit: usize) -> Option<T> {
    queue.push_back(item);
    if queue.len() > limit { queue.pop_front() } else { None }
}

fn unknown_token() -> Rejection {
    Rejection::refused(rule::SECRET_UNAVAILABLE, "this sandbox holds no token for that decoy")
        .remedy("ask the refresh endpoint for a new token")
}
