//! The key files of the audit log and the vault: `v1:` and 32 random bytes in hexadecimal.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use zeroize::Zeroizing;

use crate::{StorageError, files};

const VERSION: u32 = 1;
const KEY_BYTES: usize = 32;
/// Room for one key line, so that the buffer never moves and leaves a copy behind.
const MAX_FILE_BYTES: usize = 256;

pub(crate) struct KeyFile {
    pub bytes: Zeroizing<[u8; KEY_BYTES]>,
}

impl KeyFile {
    /// `None` when there is no such file.
    pub fn read(path: &Path) -> Result<Option<Self>, StorageError> {
        let unreadable = || StorageError::file("read", path);
        let Some(file) = files::unless_missing(File::open(path)).map_err(unreadable())? else {
            return Ok(None);
        };
        if file.metadata().map_err(unreadable())?.permissions().mode() & 0o077 != 0 {
            return Err(StorageError::ExposedKey { path: path.to_owned() });
        }
        let mut contents = Zeroizing::new(Vec::with_capacity(2 * MAX_FILE_BYTES));
        file.take(MAX_FILE_BYTES as u64).read_to_end(&mut contents).map_err(unreadable())?;
        Self::parse(&contents, path).map(Some)
    }

    pub fn read_or_create(path: &Path) -> Result<Self, StorageError> {
        let _setup = files::lock_for_setup(path)?;
        if let Some(key) = Self::read(path)? {
            return Ok(key);
        }
        let key = Self { bytes: Zeroizing::new(files::random()?) };
        let mut line = key.text();
        line.push(b'\n');
        files::write_durably(path, &line)?;
        Ok(key)
    }

    /// The key as the file spells it.
    pub fn text(&self) -> Zeroizing<Vec<u8>> {
        let mut text = Zeroizing::new(Vec::with_capacity(MAX_FILE_BYTES));
        text.extend(format!("v{VERSION}:").bytes());
        text.extend(Zeroizing::new(hex::encode(self.bytes.as_slice())).bytes());
        text
    }

    fn parse(contents: &[u8], path: &Path) -> Result<Self, StorageError> {
        let malformed = || StorageError::Malformed { path: path.to_owned(), expected: "a key" };
        let (found, digits) = str::from_utf8(contents)
            .ok()
            .and_then(|text| text.trim().strip_prefix('v')?.split_once(':'))
            .and_then(|(version, digits)| Some((version.parse().ok()?, digits)))
            .ok_or_else(malformed)?;
        if found > VERSION {
            let path = path.to_owned();
            return Err(StorageError::NewerFormat { path, found, supported: VERSION });
        }
        let mut bytes = Zeroizing::new([0; KEY_BYTES]);
        hex::decode_to_slice(digits, bytes.as_mut_slice()).map_err(|_| malformed())?;
        Ok(Self { bytes })
    }
}
