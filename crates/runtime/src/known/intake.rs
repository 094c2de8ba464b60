//! Puts what a file holds into the index, and keeps what the operator should hear about it.

use std::collections::HashSet;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, OnceLock};

use stockade_gateway::Secrets;
use stockade_guard::known::extract::{Extracted, FileKind, secrets_in_file};
use stockade_guard::known::{IndexError, KnownSecrets, Source};
use stockade_sandbox::locks::locked;

/// More than anyone reads.
const MAX_WARNINGS: usize = 8;

pub(super) struct Intake {
    pub known: KnownSecrets,
    brokered: Secrets,
    /// Once a value has been left out, the index can never be trusted again.
    overflow: OnceLock<IndexError>,
    warnings: Mutex<Warnings>,
}

#[derive(Default)]
struct Warnings {
    all: HashSet<String>,
    untold: Vec<String>,
}

impl Intake {
    pub fn new(brokered: Secrets) -> Self {
        let (known, overflow, warnings) = Default::default();
        Self { known, brokered, overflow, warnings }
    }

    pub fn add_file(&self, kind: FileKind, shown: &Path, content: &[u8]) {
        let name = shown.file_name().unwrap_or_default().to_string_lossy();
        let source = Source::File(shown.to_string_lossy().into());
        self.add(secrets_in_file(kind, &name, content), &source);
        for secret in self.brokered.names_in(content) {
            self.warn(format!(
                "the brokered key {secret} is also in {source}, where the agent can read it. \
                 Take it out of that file"
            ));
        }
    }

    pub fn add(&self, secrets: Vec<Extracted>, source: &Source) {
        for Extracted { value, kind, name } in secrets {
            if let Err(error) = self.known.insert(&value, kind, &name, source.clone()) {
                self.overflow.get_or_init(|| error);
            }
        }
    }

    pub fn check(&self) -> Result<(), IndexError> {
        self.overflow.get().cloned().map_or(Ok(()), Err)
    }

    pub fn take_warnings(&self) -> Vec<String> {
        let untold = std::mem::take(&mut self.warnings().untold);
        // The guest chooses file names, and could put a key in one.
        let presentable = |warning: String| {
            let scrubbed = self.brokered.scrubber().scrub(warning.as_bytes());
            let warning = scrubbed.map_or(warning, |bytes| String::from_utf8_lossy(&bytes).into());
            stockade_store::escape(&self.known.snapshot().mask(&warning))
        };
        untold.into_iter().map(presentable).collect()
    }

    fn warn(&self, warning: String) {
        let mut warnings = self.warnings();
        if warnings.all.len() < MAX_WARNINGS && warnings.all.insert(warning.clone()) {
            warnings.untold.push(warning);
        }
    }

    fn warnings(&self) -> MutexGuard<'_, Warnings> {
        locked(&self.warnings)
    }
}
