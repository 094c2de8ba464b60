//! What it takes to run a program in an empty root: its loaded part, its loader, its libraries.

use std::ffi::OsStr;
use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::host_programs::output_of;

/// The start of a 64-bit little-endian ELF file.
pub(super) const ELF_MAGIC: &[u8] = b"\x7fELF\x02\x01";

/// The loader, then the libraries, under the paths by which they are looked up.
/// `content` is that of `program`. A static program has none.
pub(super) fn libraries(program: &Path, content: &[u8]) -> io::Result<Vec<PathBuf>> {
    let segments = segments(content)?;
    let Some((_, place)) = segments.iter().find(|(kind, _)| *kind == libc::PT_INTERP) else {
        return Ok(Vec::new());
    };
    let name = content[place.clone()].split(|byte| *byte == 0).next().unwrap_or_default();
    let loader = PathBuf::from(OsStr::from_bytes(name));
    let listing = output_of(Command::new(&loader).arg("--list").arg(program).env_clear())?;

    let mut found = vec![loader];
    for line in listing.lines() {
        let Some((_, rest)) = line.split_once(" => ") else { continue };
        let path = PathBuf::from(rest.rsplit_once(" (").map_or(rest, |(path, _)| path));
        if path.is_absolute() && !found.contains(&path) {
            found.push(path);
        }
    }
    Ok(found)
}

/// Drops all that follows the last segment: symbols, debug data and the section table.
pub(super) fn strip(content: &mut Vec<u8>) -> io::Result<()> {
    let end = segments(content)?.iter().map(|(_, place)| place.end).max();
    content.truncate(end.filter(|end| *end >= HEADER_BYTES).ok_or_else(malformed)?);
    content[SECTION_TABLE_OFFSET].fill(0);
    content[SECTION_TABLE_COUNTS].fill(0);
    Ok(())
}

/// The type of each segment, and where in the file it lies.
fn segments(content: &[u8]) -> io::Result<Vec<(u32, Range<usize>)>> {
    if !content.starts_with(ELF_MAGIC) {
        return Err(malformed());
    }
    let field = |from: &[u8], place: Range<usize>| -> io::Result<usize> {
        let bytes = from.get(place).ok_or_else(malformed)?;
        Ok(bytes.iter().rev().fold(0, |value, byte| value << 8 | usize::from(*byte)))
    };
    let table = content.get(field(content, 32..40)?..).ok_or_else(malformed)?;
    let entries = table.chunks_exact(SEGMENT_ENTRY_BYTES).take(field(content, 56..58)?);
    entries
        .map(|entry| {
            let start = field(entry, 8..16)?;
            let end = start.checked_add(field(entry, 32..40)?).filter(|end| *end <= content.len());
            Ok((field(entry, 0..4)? as u32, start..end.ok_or_else(malformed)?))
        })
        .collect()
}

fn malformed() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "it is not a 64-bit ELF program")
}

const HEADER_BYTES: usize = 64;
const SEGMENT_ENTRY_BYTES: usize = 56;
const SECTION_TABLE_OFFSET: Range<usize> = 40..48;
const SECTION_TABLE_COUNTS: Range<usize> = 60..64;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stripped_program_is_smaller_and_names_the_same_libraries() -> io::Result<()> {
        let program = std::env::current_exe()?;
        let whole = std::fs::read(&program)?;
        let mut stripped = whole.clone();
        strip(&mut stripped)?;
        assert!(stripped.len() < whole.len());

        let copy = tempfile::NamedTempFile::new()?;
        std::fs::write(copy.path(), &stripped)?;
        let needed = libraries(&program, &whole)?;
        assert!(needed.iter().any(|path| path.to_string_lossy().contains("libc.so")));
        assert_eq!(libraries(copy.path(), &stripped)?, needed);
        Ok(())
    }

    #[test]
    fn a_script_or_a_cut_program_is_refused() -> io::Result<()> {
        assert!(strip(&mut b"#!/bin/sh\n".to_vec()).is_err());
        let mut cut = std::fs::read(std::env::current_exe()?)?;
        cut.truncate(4096);
        assert!(strip(&mut cut).is_err());
        Ok(())
    }
}
