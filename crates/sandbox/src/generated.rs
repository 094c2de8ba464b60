//! Files that Stockade writes for a guest.

use std::path::{Path, PathBuf};

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Where generated files live inside.
pub const OWN_FOLDER: &str = "/.stockade";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct GeneratedFile {
    /// In [`OWN_FOLDER`], unless it is a full path.
    pub name: String,
    #[serde(serialize_with = "to_hex", deserialize_with = "from_hex")]
    pub bytes: Vec<u8>,
    /// It also takes the place of those of these paths that the guest has.
    pub replaces: Vec<PathBuf>,
}

impl GeneratedFile {
    pub fn new(name: &str, bytes: impl Into<Vec<u8>>, replaces: &[&str]) -> Self {
        let replaces = replaces.iter().map(PathBuf::from).collect();
        Self { name: name.into(), bytes: bytes.into(), replaces }
    }

    pub fn path(&self) -> PathBuf {
        Path::new(OWN_FOLDER).join(&self.name)
    }
}

/// The files of /etc, by name, that tell a guest what it is called and whom to ask for addresses.
pub(crate) fn network_files(
    hostname: &str,
    resolver: std::net::Ipv4Addr,
) -> [(&'static str, String); 3] {
    // With a domain, git can make up an author's address and so commit without being configured.
    let hosts =
        format!("127.0.0.1 localhost\n::1 localhost\n127.0.1.1 {hostname}.localhost {hostname}\n");
    [
        ("hostname", format!("{hostname}\n")),
        ("hosts", hosts),
        ("resolv.conf", format!("nameserver {resolver}\n")),
    ]
}

/// JSON's own form, a list of numbers, is slow for a bundle of certificates.
fn to_hex<S: Serializer>(bytes: &[u8], to: S) -> Result<S::Ok, S::Error> {
    to.serialize_str(&hex::encode(bytes))
}

fn from_hex<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<u8>, D::Error> {
    hex::decode(String::deserialize(from)?).map_err(D::Error::custom)
}
