//! The guest's side: the loop that PID 1 runs.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use rustix::process::{self, Pid, Signal, WaitOptions};

use super::client::window;
use super::files::FileTask;
use super::protocol::{Command, FIRST_INHERITED, ProcessEvent, ProcessRequest, Request};
use crate::attach::signals::{self, Signals};
use crate::channel::{Channel, next_fd};
use crate::error::checked;

struct Child {
    pid: Pid,
    channel: Channel,
    terminal: Option<OwnedFd>,
}

/// Serves until the supervisor goes away. When PID 1 then exits, the kernel ends the sandbox.
pub(crate) fn serve(supervisor: &Channel) -> io::Result<()> {
    let signals = Signals::capture(&[libc::SIGCHLD])?;
    let mut children: Vec<Child> = Vec::new();
    loop {
        let sources = [supervisor.as_fd(), signals.as_fd()].into_iter();
        let mut waits: Vec<_> = sources
            .chain(children.iter().map(|child| child.channel.as_fd()))
            .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN))
            .collect();
        rustix::io::retry_on_intr(|| poll(&mut waits, None))?;
        let ready: Vec<bool> = waits.iter().map(|wait| !wait.revents().is_empty()).collect();

        let mut spoke = ready[2..].iter();
        children.retain(|child| spoke.next() != Some(&true) || child.obey());
        if ready[1] {
            while signals.next().is_some() {}
            reap(&mut children);
        }
        if ready[0] {
            let (request, fds) = supervisor.receive_with()?;
            // A failed request drops its channel, which tells the one who asked.
            let _ = handle(request, &mut fds.into_iter(), &mut children);
        }
    }
}

fn handle(
    request: Request,
    fds: &mut impl Iterator<Item = OwnedFd>,
    children: &mut Vec<Child>,
) -> io::Result<()> {
    let channel = Channel::from(next_fd(fds)?);
    match request {
        Request::Start { command, inherited } => {
            let streams = [next_fd(fds)?, next_fd(fds)?, next_fd(fds)?];
            let inherited = fds.take(inherited).collect();
            let terminal = fds.next();
            match spawn(command, streams, inherited, terminal.as_ref()) {
                Ok(pid) => children.push(Child { pid, channel, terminal }),
                Err(error) => {
                    let os_error = error.raw_os_error().unwrap_or(libc::EINVAL);
                    channel.send(&ProcessEvent::NotStarted { os_error })?;
                }
            }
            Ok(())
        }
        Request::TcpSocket { ipv6 } => {
            let family = if ipv6 { AddressFamily::INET6 } else { AddressFamily::INET };
            let socket =
                rustix::net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
            channel.send_with(&(), &[socket.as_fd()])
        }
        Request::Trace(traced) => {
            let listener = crate::namespace::install_for_tracing(traced)?;
            channel.send_with(&(), listener.as_ref().map(AsFd::as_fd).as_slice())
        }
    }
}

fn spawn(
    command: Command,
    streams: [OwnedFd; 3],
    inherited: Vec<OwnedFd>,
    terminal: Option<&OwnedFd>,
) -> io::Result<Pid> {
    let (program, arguments) =
        command.arguments.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    // Otherwise it would read as a missing program.
    if !std::path::Path::new(&command.folder).is_dir() {
        return Err(rustix::io::Errno::STALE.into());
    }
    let file_task = FileTask::from_arguments(&command.arguments);
    let [stdin, stdout, stderr] = streams;
    let mut child = std::process::Command::new(program);
    child.args(arguments).env_clear().envs(command.environment).current_dir(command.folder);
    if let Some((uid, gid)) = command.user {
        child.uid(uid).gid(gid);
    }
    child.stdin(stdin).stdout(stdout).stderr(stderr);

    // The kernel ignores Ctrl-Z in a session's leading group. So PID 1 leads the session, as a
    // shell would, unless it already has a terminal.
    let in_our_session = terminal.is_some_and(|fd| process::ioctl_tiocsctty(fd).is_ok());
    let terminal = terminal.map(OwnedFd::try_clone).transpose()?;
    let enter_foreground = move || {
        match &terminal {
            Some(terminal) if in_our_session => {
                process::setpgid(None, None)?;
                signals::set_mask(&[libc::SIGTTOU]);
                rustix::termios::tcsetpgrp(terminal, process::getpid())?;
            }
            _ => {
                process::setsid()?;
                terminal.as_ref().map(process::ioctl_tiocsctty).transpose()?;
            }
        }
        for (number, fd) in (FIRST_INHERITED..).zip(&inherited) {
            // SAFETY: nothing owns that number, and the process is about to be replaced.
            checked(unsafe { libc::dup2(fd.as_raw_fd(), number) })?;
        }
        signals::set_mask(&[]);
        if let Some(task) = &file_task {
            // SAFETY: this is between fork and exec.
            unsafe { task.replace_process() }
        }
        Ok(())
    };
    // SAFETY: the closure runs between fork and exec, and makes only system calls. A file task also
    // allocates, which the C library's `fork` leaves possible.
    unsafe { child.pre_exec(enter_foreground) };
    Ok(Pid::from_child(&child.spawn()?))
}

fn reap(children: &mut Vec<Child>) {
    while let Ok(Some((pid, status))) = process::wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
        let Some(index) = children.iter().position(|child| child.pid == pid) else { continue };
        let code = status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal));
        // If nobody listens any more, the next poll drops the child.
        let _ = match code {
            Some(code) => {
                children.remove(index).channel.send(&ProcessEvent::Exited { status: code as u8 })
            }
            None => children[index].channel.send(&ProcessEvent::Stopped),
        };
    }
}

impl Child {
    /// Carries out one request. Returns false once whoever started the command has gone.
    fn obey(&self) -> bool {
        let request = self.channel.receive();
        // The process may have just ended, which `reap` reports.
        let _ = match request {
            Ok(ProcessRequest::Signal { number, whole_group }) => {
                let signal = Signal::from_named_raw(number).unwrap_or(Signal::TERM);
                match whole_group {
                    true => process::kill_process_group(self.pid, signal),
                    false => process::kill_process(self.pid, signal),
                }
            }
            Ok(ProcessRequest::Resize { rows, columns }) => (self.terminal.as_ref())
                .map_or(Ok(()), |fd| rustix::termios::tcsetwinsize(fd, window(rows, columns))),
            Err(_) => process::kill_process_group(self.pid, Signal::HUP),
        };
        request.is_ok()
    }
}
