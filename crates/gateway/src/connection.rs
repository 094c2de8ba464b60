//! One connection from the guest: where it is going, what it speaks, and who handles it.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use socket2::SockRef;
use stockade_policy::{Bound, ConnectPermit, Destination, Host, Refusal};
use stockade_store::{Event, Kind, Verdict};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use crate::control::{Cut, Need, spawn_until};
use crate::gateway::Core;
use crate::opening::Opening;
use crate::record::{At, Lane};
use crate::rejection::{Rejection, rule};
use crate::relay::{relay, uninspected};
use crate::scanning::screen_name;
use crate::sniff::{Hello, Protocol};
use crate::upstream::Traffic;
use crate::wire::{Socket, Stream};
use crate::{limits, web};

/// The address that the guest dialled, before the wall redirected it.
pub fn original_destination(stream: &TcpStream) -> io::Result<SocketAddr> {
    let redirected =
        SockRef::from(stream).original_dst_v4().ok().and_then(|address| address.as_socket());
    // Without one the guest dialled the proxy's own port, and policy judges that like any other address.
    redirected.map_or_else(|| stream.local_addr(), Ok)
}

/// Serves `stream` in the background, holding `slot` meanwhile.
pub fn start(core: Arc<Core>, stream: TcpStream, dialled: SocketAddr, slot: impl Send + 'static) {
    let cut = core.control.new_cut();
    spawn_until(&cut.clone(), async move {
        core.control.until_running().await;
        let destination = Destination { host: core.host_at(dialled.ip()), port: dialled.port() };
        let verdict = core.control.policy().network.connect(&destination);
        let need = Need::Connect(destination.clone());
        Connection { core, destination, cut, is_tls: false }.begin(stream, verdict, need).await;
        drop(slot);
    });
}

/// The same for a connection to `port` of the host's loopback.
pub fn start_to_host_port(
    core: Arc<Core>,
    stream: TcpStream,
    port: u16,
    slot: impl Send + 'static,
) {
    let cut = core.control.new_cut();
    spawn_until(&cut.clone(), async move {
        core.control.until_running().await;
        let (destination, verdict) =
            (Destination::host_port(port), core.control.policy().host_port(port));
        let connection = Connection { core, destination, cut, is_tls: false };
        connection.begin(stream, verdict, Need::HostPort(port)).await;
        drop(slot);
    });
}

/// A guest's connection, as its requests see it.
pub struct Connection {
    pub core: Arc<Core>,
    pub destination: Destination,
    pub cut: Cut,
    /// The gateway has opened the guest's TLS, and speaks TLS to the origin in turn.
    pub is_tls: bool,
}

impl Connection {
    async fn begin(self, stream: TcpStream, verdict: Result<ConnectPermit, Refusal>, need: Need) {
        let lease =
            self.core.control.lease(if verdict.is_ok() { need } else { Need::Nothing }, &self.cut);
        let guest = Opening::new(Box::new(Socket::new(stream, lease)));
        // Nothing leaves, or is put on record, before the guest's own secrets are known.
        let verdict = self.core.scanning.known().await.and_then(|known| {
            let permit = verdict?;
            screen_name(&self.core, known, &self.destination).map(|()| permit)
        });
        if verdict.is_ok()
            && let Err(rejection) = self.core.guard_connection(&self.destination).await
        {
            return self.refuse(&rejection);
        }
        match verdict {
            Ok(permit) if permit.is_host_port() => self.serve_host_port(guest, permit).await,
            Ok(permit) => self.serve(guest, permit).await,
            Err(rejection) => self.explain(guest, rejection).await,
        }
    }

    /// Plain HTTP is inspected, since local models speak it. TLS there has the host's own certificate.
    async fn serve_host_port(self, mut guest: Opening, permit: ConnectPermit) {
        let bound = Bound { destination: &self.destination, path: None, is_model: true };
        let mut origin = None;
        if permit.http_only() {
            return match timeout(limits::FIRST_BYTES_OTHER_PORT, guest.protocol()).await {
                Ok(protocol @ (Protocol::Http1 | Protocol::Http2)) => {
                    let is_http2 = protocol == Protocol::Http2;
                    web::serve(self, guest.into_stream(), is_http2, Ok(permit)).await;
                }
                _ => self.refuse(&self.not_http()),
            };
        }
        if self.core.control.policy().inspects(bound) {
            match self.listen_to_both(&mut guest, &permit, &mut origin).await {
                Ok(protocol @ (Protocol::Http1 | Protocol::Http2))
                    if !guest.starts_with(b"CONNECT ") =>
                {
                    drop(origin);
                    let is_http2 = protocol == Protocol::Http2;
                    return web::serve(self, guest.into_stream(), is_http2, Ok(permit)).await;
                }
                Ok(_) => {}
                Err(rejection) => return self.refuse(&rejection),
            }
        }
        self.relay(guest, &permit, origin, Traffic::Other).await;
    }

    async fn serve(mut self, mut guest: Opening, permit: ConnectPermit) {
        let mut may_relay = !permit.http_only() && !self.is_web_port();
        // At most twice round: the connection, then what is inside its TLS.
        loop {
            let mut origin = None;
            let protocol = if may_relay {
                match self.listen_to_both(&mut guest, &permit, &mut origin).await {
                    Ok(protocol) => protocol,
                    Err(rejection) => return self.refuse(&rejection),
                }
            } else {
                let patience = if self.is_web_port() {
                    limits::FIRST_BYTES
                } else {
                    limits::FIRST_BYTES_OTHER_PORT
                };
                match timeout(patience, guest.protocol()).await {
                    Ok(protocol) if !guest.is_silent() => protocol,
                    Err(_) if !guest.is_silent() || !self.is_web_port() => Protocol::Other,
                    // Opened ahead of need, and never used.
                    _ => return,
                }
            };
            let hello = match protocol {
                Protocol::Http1 | Protocol::Http2 => {
                    drop(origin);
                    return web::serve(
                        self,
                        guest.into_stream(),
                        protocol == Protocol::Http2,
                        Ok(permit),
                    )
                    .await;
                }
                Protocol::Tls(hello) if !self.is_tls => hello,
                _ if may_relay => return self.relay(guest, &permit, origin, Traffic::Other).await,
                _ => return self.refuse(&self.not_http()),
            };
            drop(origin);

            let stays_closed = permit.passthrough() || (may_relay && hello.rules_out_http);
            match self.check_server_name(&hello, stays_closed) {
                Err(rejection) if stays_closed => return self.refuse(&rejection),
                Err(rejection) => return self.explain(guest, rejection).await,
                Ok(()) if stays_closed => {
                    let traffic =
                        if hello.rules_out_http { Traffic::Other } else { Traffic::Https };
                    return self.relay(guest, &permit, None, traffic).await;
                }
                Ok(()) if hello.rules_out_http => return self.refuse(&self.not_http()),
                Ok(()) => {}
            }
            match self.open_tls(guest, &self.destination.host.to_string()).await {
                Ok((inside, agreed_on_http)) => {
                    guest = inside;
                    may_relay &= !agreed_on_http;
                    self.is_tls = true;
                }
                Err(rejection) => return self.refuse(&rejection),
            }
        }
    }

    /// A silent guest may be waiting for the origin's greeting. The origin is dialled to find out, but gets none
    /// of the guest's bytes, so a guest that speaks HTTP or TLS late is still inspected.
    async fn listen_to_both(
        &self,
        guest: &mut Opening,
        permit: &ConnectPermit,
        origin: &mut Option<Opening>,
    ) -> Result<Protocol, Rejection> {
        let greeting = async {
            sleep(limits::SILENCE_BEFORE_PROBE).await;
            let probe =
                Event::new(Kind::Connect, Verdict::Allow, permit.rule()).at(&self.destination);
            let dialled =
                self.dial(permit, Traffic::Other, probe.detail("protocol", "undecided")).await;
            if dialled.is_err() {
                sleep(limits::REFUSED_OPENING).await;
            }
            origin.insert(Opening::new(dialled?)).first_bytes().await;
            Ok(Protocol::Other)
        };
        tokio::select! {
            biased;
            () = guest.first_bytes() => {}
            outcome = greeting => return outcome,
        }
        Ok(match timeout(limits::AMBIGUOUS_OPENING, guest.protocol()).await {
            Ok(protocol) => protocol,
            Err(_) if guest.is_within_tls() => {
                timeout(limits::TLS_HANDSHAKE, guest.protocol()).await.unwrap_or(Protocol::Other)
            }
            Err(_) => Protocol::Other,
        })
    }

    async fn relay(
        &self,
        guest: Opening,
        permit: &ConnectPermit,
        origin: Option<Opening>,
        traffic: Traffic,
    ) {
        let need = Need::of(permit, Need::Relay(self.destination.clone()));
        let _lease = self.core.control.lease(need, &self.cut);
        let protocol = if self.is_tls || guest.is_within_tls() { "tls" } else { "tcp" };
        let event = uninspected(permit.rule(), protocol).at(&self.destination);
        let origin = match origin {
            Some(origin) => self
                .core
                .recorder
                .record(event)
                .await
                .map(|()| origin.into_stream())
                .map_err(Into::into),
            None => self.dial(permit, traffic, event).await,
        };
        match origin {
            Ok(origin) => relay(guest.into_stream(), origin, &self.cut).await,
            Err(rejection) => self.refuse(&rejection),
        }
    }

    async fn dial(
        &self,
        permit: &ConnectPermit,
        traffic: Traffic,
        event: Event,
    ) -> Result<Stream, Rejection> {
        self.core.guard_relay(&self.destination).await?;
        self.core.control.until_running().await;
        let _turn = self.core.take_raw_turn(&self.destination)?;
        self.core.recorder.record(event).await?;
        let upstream = &self.core.upstream;
        let stream = upstream.open(permit, traffic, &self.cut).await?;
        if !self.is_tls {
            return Ok(stream);
        }
        Ok(upstream.tls.connect(stream, &self.destination.host.to_string(), &[]).await?.stream)
    }

    /// When TLS is opened the gateway names the origin itself, so the guest may leave the name out.
    fn check_server_name(&self, hello: &Hello, stays_closed: bool) -> Result<(), Rejection> {
        let host = &self.destination.host;
        let reason = match &hello.server_name {
            Some(name) if Host::parse(name).is_ok_and(|named| named == *host) => return Ok(()),
            None if !stays_closed || matches!(host, Host::Address(_)) => return Ok(()),
            Some(name) => format!("the connection is to {host}, but its TLS server name is {name}"),
            None => format!("the connection is to {host}, but its TLS handshake names no server"),
        };
        Err(Rejection::refused(rule::SNI_MISMATCH, reason)
            .remedy("connect to the name that the handshake asks for"))
    }

    /// Also tells whether the guest chose HTTP during the handshake.
    async fn open_tls(&self, guest: Opening, host: &str) -> Result<(Opening, bool), Rejection> {
        let config = self.core.authority.server_config(host);
        let config =
            config.map_err(|error| Rejection::unavailable(rule::INTERNAL, error.to_string()))?;
        let handshake = TlsAcceptor::from(config).accept_with(guest.into_stream(), |tls| {
            tls.set_buffer_limit(Some(limits::GATHERED_BYTES));
        });
        let handshake = timeout(limits::TLS_HANDSHAKE, handshake);
        let stream = handshake.await.unwrap_or_else(|elapsed| Err(elapsed.into())).map_err(|error| {
            Rejection::refused(rule::GUEST_TLS, format!("the client did not complete TLS with the gateway: {error}"))
                .remedy("if the client has roots of its own or pins a certificate, add the host to network.passthrough")
        })?;
        let agreed_on_http = stream.get_ref().1.alpn_protocol().is_some();
        Ok((Opening::new(Box::new(stream)), agreed_on_http))
    }

    /// Refuses the connection, with a reply that names the rule if the guest turns out to speak HTTP.
    async fn explain(mut self, mut guest: Opening, rejection: Rejection) {
        self.note(&rejection);
        loop {
            match timeout(limits::REFUSED_OPENING, guest.protocol()).await {
                Ok(protocol @ (Protocol::Http1 | Protocol::Http2)) => {
                    return web::serve(
                        self,
                        guest.into_stream(),
                        protocol == Protocol::Http2,
                        Err(rejection),
                    )
                    .await;
                }
                Ok(Protocol::Tls(hello)) if !self.is_tls => {
                    let name =
                        hello.server_name.unwrap_or_else(|| self.destination.host.to_string());
                    let Ok((inside, _)) = self.open_tls(guest, &name).await else { return };
                    guest = inside;
                    self.is_tls = true;
                }
                _ => return self.cut.cancel(),
            }
        }
    }

    fn refuse(&self, rejection: &Rejection) {
        self.note(rejection);
        self.cut.cancel();
    }

    fn note(&self, rejection: &Rejection) {
        self.core
            .recorder
            .note_folded(rejection.event(Kind::Connect).at(&self.destination), Lane::Main);
    }

    fn is_web_port(&self) -> bool {
        matches!(self.destination.port, 80 | 443)
    }

    fn not_http(&self) -> Rejection {
        let destination = &self.destination;
        let refused = |reason| {
            Rejection::refused(
                rule::NOT_HTTP,
                format!("only HTTP may go to {destination}, {reason}"),
            )
        };
        if self.is_web_port() {
            refused("as it is a web port")
                .remedy("use another port, or add the host to network.passthrough if this is TLS")
        } else {
            refused("as a secret, an HTTP rule or the scope applies there")
        }
    }
}
