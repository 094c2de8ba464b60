//! Carries a connection between two stream sockets, or a socket and a stream of the link.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;

use super::link::Stream;

const CHUNK_BYTES: usize = 32 << 10;

pub(super) trait Duplex: Sync {
    fn receive(&self, buffer: &mut [u8]) -> io::Result<usize>;
    fn send(&self, data: &[u8]) -> io::Result<()>;
    fn shut(&self, how: Shutdown);
}

/// Returns once both directions have ended, or one has failed.
pub(super) fn splice(one: &impl Duplex, other: &impl Duplex) -> io::Result<()> {
    std::thread::scope(|scope| {
        std::thread::Builder::new().spawn_scoped(scope, || carry(one, other))?;
        carry(other, one);
        Ok(())
    })
}

fn carry(from: &impl Duplex, to: &impl Duplex) {
    let mut buffer = vec![0; CHUNK_BYTES];
    loop {
        match from.receive(&mut buffer) {
            Ok(0) => return to.shut(Shutdown::Write),
            Ok(length) if to.send(&buffer[..length]).is_ok() => {}
            // What `to` sent before it closed is still to be delivered.
            Ok(_) => return,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(_) => {
                from.shut(Shutdown::Both);
                return to.shut(Shutdown::Both);
            }
        }
    }
}

/// Only calls that are the same for every family are used, so a TCP socket passes as one too.
impl Duplex for UnixStream {
    fn receive(&self, buffer: &mut [u8]) -> io::Result<usize> {
        (&*self).read(buffer)
    }

    fn send(&self, data: &[u8]) -> io::Result<()> {
        (&*self).write_all(data)
    }

    fn shut(&self, how: Shutdown) {
        let _ = self.shutdown(how);
    }
}

impl Duplex for Stream {
    fn receive(&self, buffer: &mut [u8]) -> io::Result<usize> {
        (&*self).read(buffer)
    }

    fn send(&self, data: &[u8]) -> io::Result<()> {
        (&*self).write_all(data)
    }

    fn shut(&self, how: Shutdown) {
        if how == Shutdown::Write { self.end() } else { self.cut() }
    }
}
