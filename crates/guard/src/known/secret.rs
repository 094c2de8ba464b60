//! One known value, and where it came from.

use std::fmt;

use crate::detect::DataType;
use crate::encodings::SecretBytes;

/// The value is zeroed on drop, and `Debug` leaves it out.
pub struct Secret {
    pub kind: DataType,
    /// The variable or key that holds it.
    pub name: String,
    pub source: Source,
    pub(super) value: SecretBytes,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Source {
    /// Relative to the workspace, or else the path that the guest sees.
    File(String),
    /// A variable that was passed in.
    Variable,
}

impl Secret {
    pub fn expose(&self) -> &[u8] {
        &self.value
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Secret")
            .field("kind", &self.kind)
            .field("name", &self.name)
            .field("source", &self.source)
            .finish_non_exhaustive()
    }
}

impl fmt::Display for Source {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::File(path) => path,
            Self::Variable => "environment",
        })
    }
}
