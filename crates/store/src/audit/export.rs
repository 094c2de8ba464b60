//! The log as one signed file of JSON lines: a header, the entries, and a signature over both.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::Path;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::entries::{self, Entry};
use super::log::Log;
use super::signing::Fields;
use super::verify::{Verifier, public_key};
use super::{AuditError, Finding, Problem, PublicKey, Report, sandboxes};
use crate::{Home, StorageError, escape_json};

const FORMAT: &str = "stockade-audit";
const VERSION: u32 = 1;
const PURPOSE: &str = "stockade export v1";
/// Above the largest record with every character escaped.
const MAX_LINE_BYTES: u64 = 2 << 20;

/// Writes the runs named `sandbox`, or the whole log. Returns the key that verifies it.
pub fn export(
    home: &Home,
    sandbox: Option<&str>,
    mut output: impl Write,
) -> Result<PublicKey, AuditError> {
    let log = Log::open(home)?.ok_or(AuditError::Empty)?;
    let signer = log.signer()?.ok_or(AuditError::Empty)?;
    let key = signer.public_key();
    // Before the first line, so that a mistyped name writes nothing.
    sandbox.map(|name| sandboxes::numbers_named(&log, name)).transpose()?;

    let unwritable = |error| AuditError::Output(Arc::new(error));
    let mut contents = Fields::new(PURPOSE);
    let mut write = |line: String| {
        contents.push(line.as_bytes());
        writeln!(output, "{line}").map_err(unwritable)
    };
    write(line(&Header {
        format: FORMAT.to_owned(),
        version: VERSION,
        public_key: key.to_string(),
        time: Timestamp::now(),
    }))?;
    entries::walk(&log, &key, sandbox, &mut |entry| write(line(&entry)))?;
    let trailer = line(&Trailer { signature: signer.sign(&contents.finish()) });
    writeln!(output, "{trailer}").and_then(|()| output.flush()).map_err(unwritable)?;
    Ok(key)
}

/// Checks the export at `path` against `key`, or else the home's own key. The key that the file
/// names is never enough: anyone can make a file that agrees with itself.
pub fn verify_export(
    home: &Home,
    path: &Path,
    key: Option<PublicKey>,
) -> Result<Report, AuditError> {
    let mut lines = Lines::open(path)?;
    let header = lines.next()?.unwrap_or_default();
    let named_key = read_header(&header, path)?;
    let key = match key {
        Some(key) => key,
        None if public_key(home)? == Some(named_key) => named_key,
        None => return Err(AuditError::UnknownKey(named_key)),
    };
    if key != named_key {
        let message = format!("the export names the key {named_key}, not the one given");
        let findings = vec![Finding::general(Problem::BadSignature, message)];
        return Ok(Report { public_key: Some(key), findings, ..Report::default() });
    }

    let mut contents = Fields::new(PURPOSE).bytes(&header);
    let mut verifier = Verifier::new(key);
    let damage = loop {
        let Some(line) = lines.next()? else {
            break Some("the export ends before its signature: the file was cut short".to_owned());
        };
        if let Ok(entry) = serde_json::from_slice::<Entry>(&line) {
            contents.push(&line);
            verifier.feed(entry);
            continue;
        }
        break match serde_json::from_slice::<Trailer>(&line) {
            Err(_) => Some(format!("line {} of the export is not an entry", lines.number)),
            Ok(trailer) if !key.signed(&contents.finish(), &trailer.signature) => {
                Some("the export was changed after it was signed".to_owned())
            }
            Ok(_) => lines
                .next()?
                .map(|_| format!("line {} follows the export's signature", lines.number)),
        };
    };
    let mut report = verifier.finish();
    report.findings.extend(damage.map(|message| Finding::general(Problem::ExportAltered, message)));
    Ok(Report { ok: report.findings.is_empty(), ..report })
}

#[derive(Serialize, Deserialize)]
struct Header {
    format: String,
    version: u32,
    public_key: String,
    time: Timestamp,
}

/// The part of the header that every version keeps.
#[derive(Deserialize)]
struct Format {
    format: String,
    version: u32,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Trailer {
    #[serde(with = "hex")]
    signature: Vec<u8>,
}

fn line(value: &impl Serialize) -> String {
    escape_json(&serde_json::to_string(value).expect("entries hold only text and numbers"))
}

fn read_header(line: &[u8], path: &Path) -> Result<PublicKey, AuditError> {
    let foreign = || AuditError::NotAnExport(path.to_owned());
    let Format { format, version: found } = serde_json::from_slice(line).map_err(|_| foreign())?;
    if format != FORMAT {
        return Err(foreign());
    }
    if found > VERSION {
        return Err(
            StorageError::NewerFormat { path: path.to_owned(), found, supported: VERSION }.into()
        );
    }
    let header: Header = serde_json::from_slice(line).map_err(|_| foreign())?;
    header.public_key.parse().map_err(|_| foreign())
}

/// The lines that are not blank. Line endings and a BOM, which a copy may change, are left out.
struct Lines<'a> {
    path: &'a Path,
    input: BufReader<File>,
    number: u64,
}

impl<'a> Lines<'a> {
    fn open(path: &'a Path) -> Result<Self, AuditError> {
        let file = File::open(path).map_err(|error| Self::unreadable(path, error))?;
        Ok(Self { path, input: BufReader::new(file), number: 0 })
    }

    fn next(&mut self) -> Result<Option<Vec<u8>>, AuditError> {
        loop {
            let mut line = Vec::new();
            let read = self.input.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line);
            if read.map_err(|error| Self::unreadable(self.path, error))? == 0 {
                return Ok(None);
            }
            self.number += 1;
            let text = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii();
            if !text.is_empty() {
                return Ok(Some(text.to_vec()));
            }
        }
    }

    fn unreadable(path: &Path, error: std::io::Error) -> AuditError {
        AuditError::UnreadableExport(path.to_owned(), Arc::new(error))
    }
}
