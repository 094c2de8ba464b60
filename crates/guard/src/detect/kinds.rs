//! The types of sensitive data, and their names.

use std::fmt;
use std::sync::Arc;

/// Where two finds cover the same text, the type that is listed first wins.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum DataType {
    PrivateKey,
    ApiKey,
    Credential,
    /// The name of one of the user's patterns.
    Custom(Arc<str>),
    Iban,
    CreditCard,
    Ssn,
    Email,
    IpAddress,
    Phone,
    Address,
    PersonName,
}

impl DataType {
    pub const SECRETS: [Self; 3] = [Self::ApiKey, Self::Credential, Self::PrivateKey];
    pub const PII: [Self; 8] = [
        Self::Email,
        Self::Phone,
        Self::CreditCard,
        Self::Ssn,
        Self::Iban,
        Self::IpAddress,
        Self::PersonName,
        Self::Address,
    ];

    pub fn built_in() -> impl Iterator<Item = Self> {
        Self::SECRETS.into_iter().chain(Self::PII)
    }

    /// The built-in types that `names` stand for: `secrets`, `pii` or single types.
    pub fn select(
        names: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Vec<Self>, UnknownType> {
        let mut types = Vec::new();
        for name in names {
            match name.as_ref() {
                "secrets" => types.extend(Self::SECRETS),
                "pii" => types.extend(Self::PII),
                name => types.push(Self::named(name).ok_or_else(|| UnknownType(name.into()))?),
            }
        }
        types.sort();
        types.dedup();
        Ok(types)
    }

    /// The built-in type of this name.
    pub fn named(name: &str) -> Option<Self> {
        Self::built_in().find(|kind| kind.name() == name)
    }

    pub fn name(&self) -> &str {
        match self {
            Self::ApiKey => "api_key",
            Self::Credential => "credential",
            Self::PrivateKey => "private_key",
            Self::Email => "email",
            Self::Phone => "phone",
            Self::CreditCard => "credit_card",
            Self::Ssn => "ssn",
            Self::Iban => "iban",
            Self::IpAddress => "ip_address",
            Self::PersonName => "person_name",
            Self::Address => "address",
            Self::Custom(name) => name,
        }
    }

    /// The `API_KEY` of `[API_KEY_REDACTED_1]`.
    pub fn label(&self) -> String {
        self.name().to_ascii_uppercase()
    }

    pub fn is_secret(&self) -> bool {
        matches!(self, Self::ApiKey | Self::Credential | Self::PrivateKey)
    }
}

impl fmt::Display for DataType {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

#[derive(Debug, thiserror::Error)]
#[error("there is no data type {0:?}. Use secrets, pii, or any of: {names}", names = all_names())]
pub struct UnknownType(String);

fn all_names() -> String {
    DataType::built_in().map(|kind| kind.to_string()).collect::<Vec<_>>().join(", ")
}
