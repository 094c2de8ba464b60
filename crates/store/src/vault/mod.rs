//! Credentials, encrypted at rest.

mod cipher;
mod error;
mod value;

use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension, TransactionBehavior, params};
use serde::Serialize;
use zeroize::Zeroizing;

use self::cipher::Cipher;
pub use self::error::VaultError;
pub use self::value::SecretValue;
use crate::database::{self, Schema};
use crate::files::{self, FileIdentity};
use crate::key_file::KeyFile;
use crate::{Event, Home, Kind, StorageError, Verdict, audit};

/// Takes the place of the key file. Its text is at least `MIN_KEY_CHARACTERS` random characters.
pub const VAULT_KEY_VARIABLE: &str = "STOCKADE_VAULT_KEY";
/// Far above any token or private key.
pub const MAX_SECRET_BYTES: usize = 64 * 1024;
/// 128 bits in hexadecimal. The key is not stretched, so a passphrase will not do.
const MIN_KEY_CHARACTERS: usize = 32;

const SCHEMA: Schema = Schema {
    migrations: &[include_str!("v1.sql")],
    configure: |connection| {
        connection.execute_batch("PRAGMA synchronous = FULL; PRAGMA secure_delete = ON;")
    },
};

/// Opening is free: the database is opened on first use, and the key only to read or write a value.
pub struct Vault {
    home: Home,
    path: PathBuf,
    given_key: Option<Zeroizing<Vec<u8>>>,
    reader: Mutex<Option<(FileIdentity, Connection)>>,
}

/// What may be shown about an entry.
#[derive(Clone, Debug, Serialize)]
pub struct SecretEntry {
    pub name: String,
    pub created: Timestamp,
    pub updated: Timestamp,
}

#[derive(Clone, Copy)]
enum Change<'a> {
    Set(&'a SecretValue),
    Rotate(&'a SecretValue),
    Remove,
}

impl Vault {
    /// Uses `$STOCKADE_VAULT_KEY` if it is set, else the key file.
    pub fn open(home: &Home) -> Self {
        let key = std::env::var_os(VAULT_KEY_VARIABLE);
        Self::with_key(home, key.map(OsStringExt::into_vec))
    }

    /// Uses `key` as the variable's value, whatever the environment holds.
    pub fn with_key(home: &Home, key: Option<Vec<u8>>) -> Self {
        Self {
            home: home.clone(),
            path: home.state_dir().join("vault.db"),
            given_key: key.map(Zeroizing::new),
            reader: Mutex::new(None),
        }
    }

    pub fn get(&self, name: &str) -> Result<Option<SecretValue>, VaultError> {
        let entry: Option<(Vec<u8>, Vec<u8>)> = self.read(|connection| {
            let sql = "SELECT key_id, sealed FROM secrets WHERE name = ?";
            connection.query_row(sql, [name], |row| row.try_into()).optional()
        })?;
        let Some((key_id, sealed)) = entry else { return Ok(None) };
        let value = self.cipher_for(Some(&key_id))?.open(name, &sealed);
        value.map(Some).ok_or_else(|| VaultError::Damaged(name.to_owned()))
    }

    /// Changes whenever any process changes an entry: the time of the last change in
    /// microseconds, or 0 with no vault. Cheap enough to ask for each request.
    pub fn generation(&self) -> Result<u64, VaultError> {
        let generation: i64 = self.read(|connection| {
            connection
                .prepare_cached("SELECT time FROM last_change")?
                .query_row([], |row| row.get(0))
        })?;
        Ok(generation.cast_unsigned())
    }

    /// Sorted by name. Needs no key.
    pub fn list(&self) -> Result<Vec<SecretEntry>, VaultError> {
        self.read(|connection| {
            let sql = "SELECT name, created, updated FROM secrets ORDER BY name";
            let entry = |row: &rusqlite::Row| {
                Ok(SecretEntry {
                    name: row.get(0)?,
                    created: database::timestamp(row.get(1)?),
                    updated: database::timestamp(row.get(2)?),
                })
            };
            connection.prepare(sql)?.query_map([], entry)?.collect()
        })
    }

    /// Fails as `set` would for this name, so that nobody types a value in vain.
    pub fn check_vacant(&self, name: &str) -> Result<(), VaultError> {
        match self.contains(name)? {
            true => Err(VaultError::Exists(name.to_owned())),
            false => Ok(()),
        }
    }

    /// Fails as `rotate` would for this name.
    pub fn check_present(&self, name: &str) -> Result<(), VaultError> {
        self.contains(name)?.then_some(()).ok_or_else(|| VaultError::Unknown(name.to_owned()))
    }

    /// Adds an entry. Like every change, it goes on record in the audit log first.
    pub fn set(&self, name: &str, value: &SecretValue) -> Result<(), VaultError> {
        check_value(value)?;
        self.check_vacant(name)?;
        self.change(name, Change::Set(value))
    }

    /// Replaces the value of an entry.
    pub fn rotate(&self, name: &str, value: &SecretValue) -> Result<(), VaultError> {
        check_value(value)?;
        self.check_present(name)?;
        self.change(name, Change::Rotate(value))
    }

    /// Needs no key, so that a vault whose key is lost can be emptied and used again.
    pub fn remove(&self, name: &str) -> Result<(), VaultError> {
        self.check_present(name)?;
        self.change(name, Change::Remove)
    }

    /// Keeps others who ask for a turn waiting until the result is dropped. It is for a change that
    /// depends on an entry's present value.
    pub fn take_turn(&self) -> Result<impl Sized + use<>, StorageError> {
        files::lock_for_setup(&self.home.state_dir().join("vault-turns").join("lock"))
    }

    /// Encrypts something that is kept outside the vault. `label` must be given again to open it.
    pub fn seal(&self, label: &str, value: &SecretValue) -> Result<Vec<u8>, VaultError> {
        let cipher = self.cipher_for(None)?;
        Ok([cipher.id(), &cipher.seal(label, value)?].concat())
    }

    /// `None` if it was altered, or has another label.
    pub fn unseal(&self, label: &str, sealed: &[u8]) -> Result<Option<SecretValue>, VaultError> {
        let Some((key_id, body)) = sealed.split_at_checked(cipher::ID_BYTES) else {
            return Ok(None);
        };
        Ok(self.cipher_for(Some(key_id))?.open(label, body))
    }

    fn contains(&self, name: &str) -> Result<bool, VaultError> {
        check_name(name)?;
        self.read(|connection| {
            connection.prepare("SELECT 1 FROM secrets WHERE name = ?")?.exists([name])
        })
    }

    /// With no vault on disk, gives the default.
    fn read<T: Default>(
        &self,
        query: impl FnOnce(&Connection) -> rusqlite::Result<T>,
    ) -> Result<T, VaultError> {
        let mut reader = self.reader.lock().unwrap_or_else(PoisonError::into_inner);
        // The file may have been made, removed or restored since the last call.
        let on_disk = files::identity(&self.path)?;
        if reader.as_ref().map(|(identity, _)| *identity) != on_disk {
            *reader = None;
            *reader = on_disk.zip(SCHEMA.open(&self.path)?);
        }
        let Some((_, connection)) = reader.as_ref() else { return Ok(T::default()) };
        Ok(query(connection).map_err(StorageError::database(&self.path))?)
    }

    fn change(&self, name: &str, change: Change) -> Result<(), VaultError> {
        let failed = StorageError::database(&self.path);
        let mut connection = SCHEMA.open_or_create(&self.path)?;
        let transaction =
            connection.transaction_with_behavior(TransactionBehavior::Immediate).map_err(failed)?;
        let now = database::now();
        let store = |sql, value| -> Result<_, VaultError> {
            let key_id: Option<Vec<u8>> = transaction
                .query_row("SELECT key_id FROM secrets LIMIT 1", [], |row| row.get(0))
                .optional()
                .map_err(failed)?;
            let cipher = self.cipher_for(key_id.as_deref())?;
            let sealed = cipher.seal(name, value)?;
            Ok(transaction.execute(sql, params![name, cipher.id(), sealed, now]))
        };
        let (rule, rows) = match change {
            Change::Set(value) => (
                "vault.set",
                store("INSERT OR IGNORE INTO secrets VALUES (?1, ?2, ?3, ?4, ?4)", value)?,
            ),
            Change::Rotate(value) => {
                let sql =
                    "UPDATE secrets SET key_id = ?2, sealed = ?3, updated = ?4 WHERE name = ?1";
                ("vault.rotate", store(sql, value)?)
            }
            Change::Remove => {
                ("vault.remove", transaction.execute("DELETE FROM secrets WHERE name = ?", [name]))
            }
        };
        // Another process may have come between the caller's check and this transaction.
        match (rows.map_err(failed)?, change) {
            (0, Change::Set(_)) => return Err(VaultError::Exists(name.to_owned())),
            (0, _) => return Err(VaultError::Unknown(name.to_owned())),
            _ => {}
        }
        transaction
            .execute("UPDATE last_change SET time = max(time + 1, ?)", [now])
            .map_err(failed)?;
        let event = Event::new(Kind::Secret, Verdict::Allow, rule).detail("name", name);
        audit::record_operator_action(&self.home, event)?;
        transaction.commit().map_err(failed)?;
        // This overwrites the old ciphertext. The change holds either way, and SQLite tries again
        // when the last connection closes.
        let _ = database::empty_wal(&connection);
        Ok(())
    }

    /// The key that stored entries were sealed with. Only an empty vault may take a new one.
    fn cipher_for(&self, stored_key_id: Option<&[u8]>) -> Result<Cipher, VaultError> {
        let path = self.home.state_dir().join("vault.key");
        let (cipher, origin) = match &self.given_key {
            Some(key) if key.trim_ascii().len() < MIN_KEY_CHARACTERS => {
                return Err(VaultError::ShortKey);
            }
            Some(key) => (Cipher::derive(key.trim_ascii()), format!("${VAULT_KEY_VARIABLE}")),
            None => {
                let key = match stored_key_id {
                    None => KeyFile::read_or_create(&path)?,
                    Some(_) => {
                        KeyFile::read(&path)?.ok_or_else(|| VaultError::NoKey(path.clone()))?
                    }
                };
                (Cipher::derive(&key.text()), path.display().to_string())
            }
        };
        match stored_key_id {
            Some(id) if id != cipher.id() => Err(VaultError::WrongKey(origin)),
            _ => Ok(cipher),
        }
    }
}

fn check_name(name: &str) -> Result<(), VaultError> {
    stockade_policy::is_vault_name(name).then_some(()).ok_or(VaultError::InvalidName)
}

fn check_value(value: &SecretValue) -> Result<(), VaultError> {
    match value.expose() {
        bytes if bytes.len() > MAX_SECRET_BYTES => Err(VaultError::ValueTooLarge),
        bytes if bytes.contains(&0) => Err(VaultError::NulInValue),
        bytes if bytes.trim_ascii().is_empty() => Err(VaultError::EmptyValue),
        _ => Ok(()),
    }
}
