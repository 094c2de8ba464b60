//! A whole gateway over loopback. Each test plays both the guest and the origin, byte by byte.
//!
//! These live inside the crate because, with no wall, a connection must be told where it was dialled to.

mod connections;
mod control;
mod credentials;
mod requests;

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hickory_proto::op::{Message, Query};
use hickory_proto::rr::{RData, RecordType};
use stockade_policy::{Draft, Groups, Policy, Ports};
use stockade_store::audit::{Filter, StoredEvent};
use stockade_store::{Chain, Event, Home, Kind, NewSandbox, SecretValue, Tally, Vault, Verdict};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::time::timeout;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::wire::Stream;
use crate::{
    Authority, Gateway, GatewayConfig, Listeners, Secrets, UpstreamProxy, Wall, connection,
};

const HOST: &str = "a.test";
const KEY: &str = "Canary-key-0123456789";
const BOUND: &str = "[[secrets]]\nenv = 'KEY'\nhosts = ['a.test']";
/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(60);
/// For something that should not happen to have had its chance. Too short a wait cannot fail a test.
const QUIET: Duration = Duration::from_millis(150);

/// `a.test` is allowed on ports 80, 443 and 7000, all routed to one listener. The vault holds `KEY`.
struct Bench {
    gateway: Gateway,
    policy: Policy,
    home: Home,
    audit: Chain,
    wall: Arc<OpenedAddresses>,
    resolver: SocketAddr,
    origin: TcpListener,
    origin_authority: Authority,
    _folder: tempfile::TempDir,
}

#[derive(Default)]
struct OpenedAddresses(Mutex<Vec<Ipv4Addr>>);

impl Wall for OpenedAddresses {
    fn open(&self, address: Ipv4Addr, _: &Ports) -> io::Result<()> {
        self.0.lock().unwrap().push(address);
        Ok(())
    }
}

impl Bench {
    async fn new(more_policy: &str) -> Self {
        let origin = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let to = origin.local_addr().unwrap();
        let text = format!(
            "network.allow = ['a.test', 'a.test:7000']
             network.routes = {{ 'a.test:80' = '{to}', 'a.test:443' = '{to}', 'a.test:7000' = '{to}' }}
             sandbox.host_ports = [{}]
             {more_policy}",
            to.port()
        );
        let draft = Draft::from_toml(&text, Path::new("/stockade.toml")).unwrap();
        let policy = draft.compile(&Groups::default()).unwrap();

        let folder = tempfile::tempdir().unwrap();
        let home = Home::at(folder.path().join("home")).unwrap();
        Vault::open(&home).set("KEY", &SecretValue::new(KEY)).unwrap();
        let audit = Chain::begin(&home, NewSandbox::default()).unwrap();
        let origin_authority = Authority::generate("origins").unwrap();
        let wall = Arc::new(OpenedAddresses::default());
        let gateway = Gateway::new(GatewayConfig {
            policy: policy.clone(),
            authority: Authority::generate("guest").unwrap(),
            secrets: Secrets::load(&policy, &home, |_| None).unwrap(),
            audit: audit.clone(),
            wall: wall.clone(),
            extra_roots_pem: origin_authority.certificate_pem().into(),
            upstream_proxy: UpstreamProxy::default(),
            known: Default::default(),
            names: None,
            scorers: Default::default(),
            saved_redactions: None,
            commons: Default::default(),
        })
        .unwrap();

        let dns_udp = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
        let resolver = dns_udp.local_addr().unwrap();
        let listener = || std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        gateway.serve(Listeners { dns_udp, dns_tcp: listener(), proxy: listener() }).unwrap();
        Self {
            gateway,
            policy,
            home,
            audit,
            wall,
            resolver,
            origin,
            origin_authority,
            _folder: folder,
        }
    }

    async fn ask(&self, name: &str, record_type: RecordType) -> Message {
        let mut query = Message::query();
        query.add_query(Query::query(name.parse().unwrap(), record_type));
        let socket = UdpSocket::bind("127.0.0.1:0").await.unwrap();
        socket.send_to(&query.to_vec().unwrap(), self.resolver).await.unwrap();
        let mut reply = [0; 512];
        let length = patiently(socket.recv(&mut reply)).await.unwrap();
        Message::from_vec(&reply[..length]).unwrap()
    }

    async fn address(&self) -> Ipv4Addr {
        let RData::A(address) = self.ask(HOST, RecordType::A).await.answers[0].data else {
            panic!("no address")
        };
        address.0
    }

    async fn connect(&self, port: u16) -> Peer {
        self.connect_to((self.address().await, port).into()).await
    }

    async fn connect_to(&self, dialled: SocketAddr) -> Peer {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let guest = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        connection::start(self.gateway.0.clone(), listener.accept().await.unwrap().0, dialled, ());
        Peer(Box::new(guest))
    }

    /// Succeeds only if the gateway, and not the origin, answers the handshake.
    async fn secure(&self, guest: Peer) -> Peer {
        let mut roots = rustls::RootCertStore::empty();
        roots.add(self.gateway.0.authority.certificate_der().into()).unwrap();
        let config = rustls::ClientConfig::builder_with_provider(crate::crypto::provider())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth();
        let handshake =
            TlsConnector::from(Arc::new(config)).connect(HOST.try_into().unwrap(), guest.0);
        Peer(Box::new(patiently(handshake).await.unwrap()))
    }

    async fn connect_tls(&self) -> Peer {
        self.secure(self.connect(443).await).await
    }

    async fn accept(&self) -> Peer {
        Peer(Box::new(patiently(self.origin.accept()).await.unwrap().0))
    }

    async fn accept_tls(&self) -> Peer {
        let mut config = (*self.origin_authority.server_config(HOST).unwrap()).clone();
        config.alpn_protocols.clear();
        let handshake = TlsAcceptor::from(Arc::new(config)).accept(self.accept().await.0);
        Peer(Box::new(patiently(handshake).await.unwrap()))
    }

    async fn assert_not_dialled(&self) {
        timeout(QUIET, self.origin.accept()).await.unwrap_err();
    }

    fn withdraw(&self, pattern: &str) {
        self.gateway.narrow(self.policy.withdraw(pattern, &Groups::default()).unwrap());
    }

    fn stored(&self, kind: Kind) -> Vec<StoredEvent> {
        stockade_store::audit::events(&self.home, Filter { kind: Some(kind), ..Filter::default() })
            .unwrap()
    }

    fn seal(&self) -> Tally {
        self.gateway.flush();
        self.audit.seal(Event::new(Kind::Sandbox, Verdict::Allow, "end")).unwrap()
    }

    /// Each refusal's rule and count. It seals the log.
    fn refusals(&self) -> Vec<(String, u64)> {
        self.seal().refusals.into_iter().map(|group| (group.rule, group.count)).collect()
    }
}

/// One end of a connection, spoken to in text.
struct Peer(Stream);

impl Peer {
    async fn send(&mut self, text: &str) {
        self.0.write_all(text.as_bytes()).await.unwrap();
        self.0.flush().await.unwrap();
    }

    /// `line` is the method and target; each of `headers` ends in CRLF.
    async fn request(&mut self, line: &str, headers: &str, body: &str) {
        let length = if body.is_empty() {
            String::new()
        } else {
            format!("Content-Length: {}\r\n", body.len())
        };
        self.send(&format!("{line} HTTP/1.1\r\nHost: {HOST}\r\n{headers}{length}\r\n{body}")).await;
    }

    async fn reply(&mut self, headers: &str, body: &str) {
        self.send(&format!(
            "HTTP/1.1 200 OK\r\n{headers}Content-Length: {}\r\n\r\n{body}",
            body.len()
        ))
        .await;
    }

    async fn until(&mut self, end: &str) -> String {
        let mut bytes = Vec::new();
        while !bytes.ends_with(end.as_bytes()) {
            let byte = patiently(self.0.read_u8()).await;
            bytes.push(byte.unwrap_or_else(|error| {
                panic!("{error} after {:?}", bytes.escape_ascii().to_string())
            }));
        }
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// A head, and as much body as its `Content-Length` says.
    async fn message(&mut self) -> String {
        let head = self.until("\r\n\r\n").await;
        let lower = head.to_lowercase();
        let length = lower.lines().find_map(|line| line.strip_prefix("content-length: "));
        let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
        patiently(self.0.read_exact(&mut body)).await.unwrap();
        head + str::from_utf8(&body).unwrap()
    }

    async fn assert_refused(&mut self, status: u16, rule: &str) {
        let reply = self.message().await;
        assert!(reply.starts_with(&format!("HTTP/1.1 {status} ")), "{reply}");
        assert!(reply.contains(&format!("x-stockade-rule: {rule}\r\n")), "{reply}");
        let json: serde_json::Value =
            serde_json::from_str(reply.split_once("\r\n\r\n").unwrap().1).unwrap();
        assert_eq!(json["rule"], rule);
    }

    /// What is left, if the connection ends in an orderly way.
    async fn rest(&mut self) -> io::Result<String> {
        let mut text = String::new();
        patiently(self.0.read_to_string(&mut text)).await.map(|_| text)
    }
}

async fn patiently<T>(work: impl Future<Output = T>) -> T {
    timeout(PATIENCE, work).await.unwrap()
}

fn counted(rule: &str, count: u64) -> (String, u64) {
    (rule.to_owned(), count)
}
