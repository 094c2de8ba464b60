//! Relays between the user's terminal and the sandbox's own.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, read, write};
use rustix::stdio::{stderr, stdin, stdout};
use rustix::termios::{
    self, LocalModes, OptionalActions, OutputModes, SpecialCodeIndex, Termios, isatty,
};

use super::pipes::write_all;
use crate::agent::TerminalSettings;

/// A terminal's line buffer.
const CHUNK_BYTES: usize = 4096;
/// More than a terminal can hold, so a command's last output is whole, yet a background process
/// that keeps writing cannot hold up the exit.
const FINAL_CHUNKS: usize = 256;
/// Nothing announces a move to the foreground or a change of modes, so they are polled.
const RECHECK: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };
const LINE_MODES: LocalModes = LocalModes::ICANON.union(LocalModes::ECHO);

/// Dropping it shows the last output and restores the user's terminal.
pub(super) struct TerminalRelay {
    guest: OwnedFd,
    guest_open: bool,
    keyboard: Option<BorrowedFd<'static>>,
    screen: BorrowedFd<'static>,
    /// Whether the command is alone on the terminal, and not one part of a pipeline.
    alone: bool,
    first_modes: LocalModes,
    mode: Mode,
    typed: Vec<u8>,
    /// The guest's echo of a line that the user's terminal has already shown.
    repeated_echo: Vec<u8>,
}

enum Mode {
    /// Input is someone else's: the shell's, or a pager's further down the pipeline.
    OutputOnly,
    /// The terminal is left as it is, and whole lines are passed on.
    Lines,
    /// Every key is passed on. Holds the modes to restore.
    Raw(Termios),
}

pub(super) fn settings() -> io::Result<Option<TerminalSettings>> {
    let Some(screen) = screen() else { return Ok(None) };
    let (rows, columns) = size().unwrap_or_default();
    Ok(Some(TerminalSettings::new(&termios::tcgetattr(screen)?, rows, columns)))
}

pub(super) fn size() -> Option<(u16, u16)> {
    termios::tcgetwinsize(screen()?).ok().map(|size| (size.ws_row, size.ws_col))
}

fn screen() -> Option<BorrowedFd<'static>> {
    [stdout(), stderr(), stdin()].into_iter().find(|fd| isatty(fd))
}

impl TerminalRelay {
    pub fn new(guest: OwnedFd) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&guest, true)?;
        let screen = screen().ok_or(Errno::NOTTY)?;
        Ok(Self {
            guest,
            guest_open: true,
            keyboard: Some(if isatty(stdin()) { stdin() } else { screen }),
            screen,
            alone: isatty(stdin()) && isatty(stdout()),
            first_modes: termios::tcgetattr(screen)?.local_modes & LINE_MODES,
            mode: Mode::OutputOnly,
            typed: Vec::new(),
            repeated_echo: Vec::new(),
        })
    }

    /// Takes as much of the terminal as the command needs now. Returns when to ask again.
    pub fn choose_mode(&mut self) -> Option<Timespec> {
        let keyboard = self.keyboard?;
        if !in_foreground(keyboard) {
            // Whoever has the terminal now has set its own modes.
            self.mode = Mode::OutputOnly;
            return Some(RECHECK);
        }
        let guest_modes = termios::tcgetattr(&self.guest).map(|modes| modes.local_modes);
        if !self.alone && guest_modes.is_ok_and(|modes| modes & LINE_MODES == self.first_modes) {
            self.release();
            let modes = termios::tcgetattr(keyboard).ok()?.local_modes;
            if isatty(stdin()) && modes.contains(LINE_MODES) {
                self.mode = Mode::Lines;
            }
        } else if !matches!(self.mode, Mode::Raw(_)) {
            let saved = termios::tcgetattr(keyboard).ok()?;
            let mut raw = saved.clone();
            raw.make_raw();
            if !self.alone {
                // The rest of the pipeline still writes bare newlines.
                raw.output_modes = saved.output_modes;
            }
            termios::tcsetattr(keyboard, OptionalActions::Now, &raw).ok()?;
            self.mode = Mode::Raw(saved);
        }
        (!self.alone).then_some(RECHECK)
    }

    /// Shows pending output and gives the terminal back as it was.
    pub fn release(&mut self) {
        for _ in 0..FINAL_CHUNKS {
            if !self.show_output() {
                break;
            }
        }
        if let Mode::Raw(saved) = std::mem::replace(&mut self.mode, Mode::OutputOnly)
            && in_foreground(self.screen)
        {
            let _ = termios::tcsetattr(self.screen, OptionalActions::Now, &saved);
        }
    }

    pub fn waits(&self) -> Vec<PollFd<'_>> {
        let mut waits = Vec::from_iter(self.keyboard_wait());
        if self.guest_open {
            let writable = if self.typed.is_empty() { PollFlags::empty() } else { PollFlags::OUT };
            waits.push(PollFd::new(&self.guest, PollFlags::IN | writable));
        }
        waits
    }

    /// Moves whatever is ready, in both directions, without waiting for input.
    pub fn relay(&mut self) {
        self.show_output();
        let ready = |wait| poll(&mut [wait], Some(&Timespec::default())) == Ok(1);
        if self.keyboard_wait().is_some_and(ready) {
            self.read_keyboard();
        }
        if let Ok(written) = write(&self.guest, &self.typed) {
            self.typed.drain(..written);
        }
    }

    fn keyboard_wait(&self) -> Option<PollFd<'static>> {
        let listening = self.typed.is_empty() && !matches!(self.mode, Mode::OutputOnly);
        let keyboard = self.keyboard.filter(|_| listening)?;
        Some(PollFd::from_borrowed_fd(keyboard, PollFlags::IN))
    }

    fn read_keyboard(&mut self) {
        let Some(keyboard) = self.keyboard else { return };
        let mut buffer = [0; CHUNK_BYTES];
        let length = match read(keyboard, &mut buffer) {
            Ok(length) => length,
            Err(Errno::AGAIN | Errno::INTR) => return,
            Err(_) => return self.keyboard = None,
        };
        // A terminal that has hung up reads as empty for ever.
        let Ok(modes) = termios::tcgetattr(keyboard) else { return self.keyboard = None };
        self.typed.extend(&buffer[..length]);
        if matches!(self.mode, Mode::Lines) {
            let adds_returns = modes.output_modes.contains(OutputModes::OPOST | OutputModes::ONLCR);
            self.repeated_echo.clone_from(&self.typed);
            match self.typed.last() {
                Some(b'\n') if adds_returns => self.repeated_echo.insert(length - 1, b'\r'),
                Some(b'\n') => {}
                _ => self.typed.push(modes.special_codes[SpecialCodeIndex::VEOF]),
            }
        }
    }

    /// Returns whether there was any.
    fn show_output(&mut self) -> bool {
        let mut buffer = [0; CHUNK_BYTES];
        let output = match read(&self.guest, &mut buffer) {
            Ok(length @ 1..) => &buffer[..length],
            Err(Errno::AGAIN | Errno::INTR) => return false,
            _ => {
                self.guest_open = false;
                return false;
            }
        };
        let shared = output.len().min(self.repeated_echo.len());
        let echoed = if output[..shared] == self.repeated_echo[..shared] { shared } else { 0 };
        self.repeated_echo.drain(..if echoed > 0 { echoed } else { self.repeated_echo.len() });
        // If the screen has gone, the hang-up signal ends the command.
        let _ = write_all(self.screen, &output[echoed..]);
        true
    }
}

impl Drop for TerminalRelay {
    fn drop(&mut self) {
        self.release();
    }
}

/// A terminal that is not this session's has no job control to respect.
fn in_foreground(terminal: BorrowedFd<'_>) -> bool {
    termios::tcgetpgrp(terminal).map_or(true, |group| group == rustix::process::getpgrp())
}
