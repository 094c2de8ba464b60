//! Reads what is to be scanned: a file or standard input, in UTF-8 or UTF-16.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

use crate::failure::Failure;
use crate::output;

/// A text is held whole, since a table's last row still needs its header.
const MAX_TEXT_BYTES: u64 = 1 << 30;
const UTF8_MARK: &[u8] = b"\xEF\xBB\xBF";
/// Enough to tell UTF-16 that has no byte order mark.
const SAMPLE_BYTES: usize = 64;

pub fn name(path: &Path) -> String {
    if is_standard_input(path) { "standard input".into() } else { output::shown(path) }
}

pub fn is_standard_input(path: &Path) -> bool {
    path.as_os_str() == "-"
}

#[derive(Default)]
pub struct Walked {
    pub files: usize,
    pub unread: usize,
}

/// Calls `scan` with each file in `roots`. What cannot be read is reported, and the rest is still
/// scanned.
pub fn walk(roots: &[PathBuf], mut scan: impl FnMut(&Path) -> Result<(), Failure>) -> Walked {
    let mut walked = Walked::default();
    let roots = roots.iter().map(|root| (root.clone(), !is_standard_input(root) && root.is_dir()));
    let mut pending: Vec<_> = roots.rev().collect();
    while let Some((path, is_folder)) = pending.pop() {
        let outcome = match is_folder {
            true => children(&path)
                .map(|found| pending.extend(found))
                .map_err(|cause| unreadable(&path, cause)),
            false => scan(&path).map(|()| walked.files += 1),
        };
        if let Err(failure) = outcome {
            output::say(failure.message);
            walked.unread += 1;
        }
    }
    walked
}

/// Last first. Links and devices are passed over, and so are git's compressed objects.
fn children(folder: &Path) -> io::Result<Vec<(PathBuf, bool)>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder)? {
        let (path, kind) = entry.and_then(|entry| Ok((entry.path(), entry.file_type()?)))?;
        if kind.is_file() || (kind.is_dir() && !path.ends_with(".git/objects")) {
            found.push((path, kind.is_dir()));
        }
    }
    found.sort_by(|(left, _), (right, _)| right.as_os_str().cmp(left.as_os_str()));
    Ok(found)
}

/// Puts the content in `text`, with no byte order mark and with UTF-16 turned into UTF-8.
pub fn read(path: &Path, text: &mut Vec<u8>) -> Result<(), Failure> {
    open(path).and_then(|source| read_all(source, text)).map_err(|cause| unreadable(path, cause))
}

/// Calls `visit` with each line's object as it arrives. `shape` shows a good line, for errors.
pub fn json_lines<T: DeserializeOwned>(
    path: &Path,
    shape: &str,
    mut visit: impl FnMut(T) -> Result<(), Failure>,
) -> Result<(), Failure> {
    let mut source = in_utf8(path).map_err(|cause| unreadable(path, cause))?;
    let mut line = Vec::new();
    for number in 1.. {
        line.clear();
        let length = source.by_ref().take(MAX_TEXT_BYTES).read_until(b'\n', &mut line);
        if length.map_err(|cause| unreadable(path, cause))? == 0 {
            break;
        }
        let json = line.strip_prefix(UTF8_MARK).unwrap_or(&line).trim_ascii_end();
        let fault = |problem: &str| {
            Failure::input(format!(
                "line {number} of {} {problem}. Each line must be like {shape}",
                name(path)
            ))
        };
        // The parser's own message could quote a secret.
        match (json.trim_ascii_start().first(), serde_json::from_slice(json)) {
            (None, _) => {}
            (Some(b'{'), Ok(row)) => visit(row)?,
            (_, Err(cause)) if !cause.is_data() => {
                return Err(fault(&format!("is not valid JSON at column {}", cause.column())));
            }
            _ => return Err(fault("lacks a field, or has one of the wrong type")),
        }
    }
    Ok(())
}

pub fn unreadable(path: &Path, cause: io::Error) -> Failure {
    Failure::input(format!("could not read {}: {cause}", name(path)))
}

fn open(path: &Path) -> io::Result<Box<dyn Read>> {
    Ok(if is_standard_input(path) { Box::new(io::stdin()) } else { Box::new(File::open(path)?) })
}

fn in_utf8(path: &Path) -> io::Result<Box<dyn BufRead>> {
    let mut source = BufReader::new(open(path)?);
    if utf16_order(source.fill_buf()?).is_none() {
        return Ok(Box::new(source));
    }
    let mut text = Vec::new();
    read_all(source, &mut text)?;
    Ok(Box::new(Cursor::new(text)))
}

fn read_all(source: impl Read, text: &mut Vec<u8>) -> io::Result<()> {
    text.clear();
    if source.take(MAX_TEXT_BYTES + 1).read_to_end(text)? as u64 > MAX_TEXT_BYTES {
        return Err(io::Error::other(
            "it is over 1 GiB. Cut it up, for example with `split -C 500M`",
        ));
    }
    if let Some(unit) = utf16_order(text) {
        let units = text.as_chunks().0.iter().map(|&pair| unit(pair));
        let letters =
            char::decode_utf16(units).map(|letter| letter.unwrap_or(char::REPLACEMENT_CHARACTER));
        *text = letters.collect::<String>().into_bytes();
    }
    if text.starts_with(UTF8_MARK) {
        text.drain(..UTF8_MARK.len());
    }
    Ok(())
}

/// How to read a unit, if the text is UTF-16: it has the mark, or starts with ASCII in that form.
fn utf16_order(text: &[u8]) -> Option<fn([u8; 2]) -> u16> {
    let pairs = text[..text.len().min(SAMPLE_BYTES)].as_chunks::<2>().0;
    let orders: [fn([u8; 2]) -> u16; 2] = [u16::from_le_bytes, u16::from_be_bytes];
    orders.into_iter().find(|unit| {
        let plain = pairs.iter().filter(|&&pair| (0x09..0x100).contains(&unit(pair))).count();
        pairs.first().is_some_and(|&pair| unit(pair) == 0xFEFF) || plain * 4 > pairs.len() * 3
    })
}
