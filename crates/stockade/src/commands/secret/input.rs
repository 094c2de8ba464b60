//! Reads a secret's value from a pipe, or from the terminal without echo.
//!
//! Reads go straight to the descriptor, because the standard library's buffer is never zeroed.

use std::io::{self, IsTerminal, Write};

use rustix::io::retry_on_intr;
use rustix::process::{Signal, getpid, kill_process};
use rustix::stdio::stdin;
use rustix::termios::{self, LocalModes, OptionalActions, SpecialCodeIndex, Termios};
use stockade_store::{MAX_SECRET_BYTES, SecretValue};
use zeroize::Zeroizing;

use crate::failure::Failure;
use crate::output::tell;

const BOM: &[u8] = "\u{feff}".as_bytes();
/// Enough past the limit that a value too long is still too long without its BOM and line ending.
const MAX_INPUT_BYTES: usize = MAX_SECRET_BYTES + 8;

const CTRL_C: u8 = 0x03;
const CTRL_D: u8 = 0x04;
const CTRL_H: u8 = 0x08;
const CTRL_U: u8 = 0x15;
const DELETE: u8 = 0x7f;

type Buffer = Zeroizing<Vec<u8>>;

pub fn read_value(name: &str) -> Result<SecretValue, Failure> {
    let unreadable = |error: io::Error| Failure::check(format!("cannot read the value: {error}"));
    if !io::stdin().is_terminal() {
        return Ok(piped_value(&read_to_end().map_err(unreadable)?));
    }
    match prompt(name).map_err(unreadable)? {
        Typed::Line(line) if line.iter().any(u8::is_ascii_control) => Err(Failure::input(
            "the value holds a control key, such as an arrow or a tab, so nothing was stored; \
             type it again, or pipe it to standard input",
        )),
        Typed::Line(line) => Ok(SecretValue::new(line.as_slice())),
        Typed::SeveralLines => Err(Failure::input(
            "the prompt takes one line, so nothing was stored; pipe a longer value to standard input",
        )),
        Typed::Interrupt => {
            // A shell stops its script only if the command died of the signal.
            let _ = kill_process(getpid(), Signal::INT);
            Err(Failure::check("interrupted; nothing was stored"))
        }
    }
}

fn read_to_end() -> io::Result<Buffer> {
    let mut input = Zeroizing::new(vec![0; MAX_INPUT_BYTES]);
    let mut filled = 0;
    while let count @ 1.. = retry_on_intr(|| rustix::io::read(stdin(), &mut input[filled..]))? {
        filled += count;
    }
    input.truncate(filled);
    Ok(input)
}

fn piped_value(input: &[u8]) -> SecretValue {
    let value = input.strip_prefix(BOM).unwrap_or(input);
    let value = value.strip_suffix(b"\r\n").or(value.strip_suffix(b"\n")).unwrap_or(value);
    SecretValue::new(value)
}

enum Typed {
    Line(Buffer),
    SeveralLines,
    Interrupt,
}

fn prompt(name: &str) -> io::Result<Typed> {
    let _terminal = SilentTerminal::enter()?;
    let _ = write!(io::stderr(), "Value for {name} (not shown): ");
    let mut line = Zeroizing::new(Vec::with_capacity(MAX_INPUT_BYTES));
    loop {
        match read_key()? {
            None => return Err(io::ErrorKind::UnexpectedEof.into()),
            Some(CTRL_C) => return Ok(Typed::Interrupt),
            Some(b'\r' | b'\n' | CTRL_D) => break,
            Some(CTRL_U) => line.clear(),
            // Through any UTF-8 continuation bytes, to the start of the character.
            Some(DELETE | CTRL_H) => while line.pop().is_some_and(|byte| byte & 0xc0 == 0x80) {},
            Some(byte) if line.len() < MAX_INPUT_BYTES => line.push(byte),
            Some(_) => {}
        }
    }
    while rustix::io::ioctl_fionread(stdin())? > 0 {
        if !matches!(read_key()?, Some(b'\r' | b'\n')) {
            return Ok(Typed::SeveralLines);
        }
    }
    Ok(Typed::Line(line))
}

fn read_key() -> io::Result<Option<u8>> {
    let mut key = [0];
    let count = retry_on_intr(|| rustix::io::read(stdin(), &mut key))?;
    Ok((count > 0).then_some(key[0]))
}

/// Turns off echo until dropped. Ctrl-C arrives as a byte, so it cannot skip the restoring, and
/// line editing is ours, because the kernel's cuts a line at 4,095 bytes.
struct SilentTerminal(Termios);

impl SilentTerminal {
    fn enter() -> io::Result<Self> {
        let original = termios::tcgetattr(stdin())?;
        let mut silent = original.clone();
        silent.local_modes -= LocalModes::ECHO | LocalModes::ICANON | LocalModes::ISIG;
        silent.special_codes[SpecialCodeIndex::VMIN] = 1;
        silent.special_codes[SpecialCodeIndex::VTIME] = 0;
        termios::tcsetattr(stdin(), OptionalActions::Now, &silent)?;
        Ok(Self(original))
    }
}

impl Drop for SilentTerminal {
    fn drop(&mut self) {
        // Flushing keeps the rest of a paste from reaching the shell.
        let _ = termios::tcsetattr(stdin(), OptionalActions::Flush, &self.0);
        tell("");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_line_ending_and_a_bom_are_stripped() {
        for (input, value) in
            [("k", "k"), ("k\n", "k"), ("\u{feff}k\r\n", "k"), (" a\nb\n\n", " a\nb\n")]
        {
            assert_eq!(piped_value(input.as_bytes()).expose(), value.as_bytes());
        }
    }
}
