//! The values that one sandbox is known to hold. They are added, and never removed.

use std::borrow::Borrow;
use std::collections::HashSet;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use zeroize::Zeroizing;

use super::{Matcher, Secret, Source};
use crate::MIN_VALUE_BYTES;
use crate::detect::DataType;

/// Holds an 8192-bit RSA key in PEM. Of a longer value, only this much is looked for.
pub const MAX_VALUE_BYTES: usize = 8 << 10;
pub const MAX_VALUES: usize = 20_000;
/// The forms of a value take about 25 times its size.
const MAX_TOTAL_BYTES: usize = 2 << 20;
/// The guest chooses names and paths, and they go into the audit log.
const MAX_LABEL_BYTES: usize = 256;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum IndexError {
    #[error(
        "the sandbox holds more secrets than can be indexed ({MAX_VALUES} values or {} MiB), the \
         last of them in {place}. Move such files out of the workspace, and start again",
        MAX_TOTAL_BYTES >> 20
    )]
    Full { place: String },
    #[error("the sandbox's secrets could not be indexed: {0}")]
    Failed(String),
}

pub type CatchUp<'a> = Pin<Box<dyn Future<Output = Result<(), IndexError>> + Send + 'a>>;

/// Whatever fills the index from files that may change.
pub trait Indexer: Send + Sync {
    /// Ends once everything written before the call is in the index.
    fn catch_up(&self) -> CatchUp<'_>;
}

/// Clones share their values. The default is empty, and always ready.
#[derive(Clone, Default)]
pub struct KnownSecrets {
    values: Arc<Mutex<Values>>,
    indexer: Option<Arc<dyn Indexer>>,
}

#[derive(Default)]
struct Values {
    in_order: Vec<Arc<Secret>>,
    by_value: HashSet<ByValue>,
    total_bytes: usize,
    /// `None` if a value was added since it was made.
    matcher: Option<Arc<Matcher>>,
}

impl KnownSecrets {
    /// The same values, for readers that must wait for `indexer`.
    pub fn filled_by(&self, indexer: Arc<dyn Indexer>) -> Self {
        Self { values: self.values.clone(), indexer: Some(indexer) }
    }

    /// A matcher for everything written before now. On an error, nothing may leave.
    pub async fn current(&self) -> Result<Arc<Matcher>, IndexError> {
        if let Some(indexer) = &self.indexer {
            indexer.catch_up().await?;
        }
        Ok(self.snapshot())
    }

    /// A matcher for what has been indexed so far.
    pub fn snapshot(&self) -> Arc<Matcher> {
        let Values { in_order, matcher, .. } = &mut *self.values();
        matcher.get_or_insert_with(|| Arc::new(Matcher::new(in_order))).clone()
    }

    /// Returns whether the value is new and at least [`MIN_VALUE_BYTES`] long.
    ///
    /// A value keeps its first name and source, so that a copy under another name does not gain the
    /// destinations that policy gives that name.
    pub fn insert(
        &self,
        value: &[u8],
        kind: DataType,
        name: &str,
        source: Source,
    ) -> Result<bool, IndexError> {
        let value = &value[..value.len().min(MAX_VALUE_BYTES)];
        let mut values = self.values();
        if value.len() < MIN_VALUE_BYTES || values.by_value.contains(value) {
            return Ok(false);
        }
        let source = match source {
            Source::File(path) => Source::File(label(&path, value)),
            Source::Variable => Source::Variable,
        };
        if values.in_order.len() == MAX_VALUES || values.total_bytes + value.len() > MAX_TOTAL_BYTES
        {
            return Err(IndexError::Full { place: source.to_string() });
        }
        let name = label(name, value);
        let secret = Arc::new(Secret { kind, name, source, value: Zeroizing::new(value.to_vec()) });
        values.total_bytes += value.len();
        values.by_value.insert(ByValue(secret.clone()));
        values.in_order.push(secret);
        values.matcher = None;
        Ok(true)
    }

    /// What has been indexed so far, oldest first.
    pub fn secrets(&self) -> Vec<Arc<Secret>> {
        self.values().in_order.clone()
    }

    fn values(&self) -> MutexGuard<'_, Values> {
        self.values.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl fmt::Debug for KnownSecrets {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("KnownSecrets").finish_non_exhaustive()
    }
}

/// A name or path that is short, and does not itself hold the value.
fn label(text: &str, value: &[u8]) -> String {
    let mut label = match str::from_utf8(value) {
        Ok(value) => text.replace(value, super::MASK),
        Err(_) => text.into(),
    };
    label.truncate(label.floor_char_boundary(MAX_LABEL_BYTES));
    label
}

struct ByValue(Arc<Secret>);

impl Borrow<[u8]> for ByValue {
    fn borrow(&self) -> &[u8] {
        self.0.expose()
    }
}

impl Hash for ByValue {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.expose().hash(state);
    }
}

impl PartialEq for ByValue {
    fn eq(&self, other: &Self) -> bool {
        self.0.expose() == other.0.expose()
    }
}

impl Eq for ByValue {}
