//! Connections that cross the VM's loopback: published ports inwards, host ports outwards.

use std::collections::HashSet;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::Mutex;
use std::thread::Builder;

use super::reply;
use crate::locks::locked;
use crate::vm::link::Stream;
use crate::vm::splice::splice;
use crate::wall::tap::HOST_PORTS_ADDRESS;

/// The ports that are being listened on. A clone keeps them, and its own wall decides.
#[derive(Default)]
pub(super) struct HostPorts(Mutex<HashSet<u16>>);

impl HostPorts {
    pub fn open(&self, ports: &[u16]) -> io::Result<()> {
        for &port in ports.iter().filter(|port| locked(&self.0).insert(**port)) {
            forward(TcpListener::bind((Ipv4Addr::LOCALHOST, port))?, port)?;
            // A kernel may have no IPv6.
            if let Ok(listener) = TcpListener::bind((Ipv6Addr::LOCALHOST, port)) {
                forward(listener, port)?;
            }
        }
        Ok(())
    }
}

pub(super) fn connect(address: SocketAddr, stream: &Stream) -> io::Result<()> {
    match TcpStream::connect(address).and_then(prompt) {
        Ok(server) => reply(stream, Ok(())).and_then(|()| splice(stream, &server)),
        Err(cause) => reply::<()>(stream, Err(cause)),
    }
}

fn forward(listener: TcpListener, port: u16) -> io::Result<()> {
    let carry = move |client| {
        splice(&prompt(client)?, &prompt(TcpStream::connect((HOST_PORTS_ADDRESS, port))?)?)
    };
    let accept = move || {
        for client in listener.incoming().flatten() {
            // A connection that cannot be carried is closed.
            let _ = Builder::new().spawn(move || carry(client));
        }
    };
    Builder::new().spawn(accept).map(drop)
}

fn prompt(socket: TcpStream) -> io::Result<UnixStream> {
    socket.set_nodelay(true)?;
    Ok(OwnedFd::from(socket).into())
}
