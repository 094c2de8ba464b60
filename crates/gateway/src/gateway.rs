//! One sandbox's gateway: what the runtime sees of it, and the state that its tasks share.

use std::io;
use std::net::IpAddr;
use std::sync::{Arc, Mutex};

use ipnet::Ipv4Net;
use stockade_guard::detect::NameFinder;
use stockade_guard::known::KnownSecrets;
use stockade_guard::redact::RedactorError;
use stockade_guard::rego::RulesError;
use stockade_guard::transform::BadExpression;
use stockade_policy::{Destination, Host, Policy, Ports};
use stockade_store::{Chain, Event, Kind, Verdict};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::sync::Semaphore;
use tokio::time::sleep;
use zeroize::Zeroizing;

use crate::accept::accept_loop;
use crate::authority::Authority;
use crate::commons::Commons;
use crate::control::{Control, Need, spawn_until};
use crate::dns::{self, NameTable};
use crate::guardian::Guardian;
use crate::login::Renewer;
use crate::record::{At, Lane, Recorder};
use crate::rejection::{Rejection, rule};
use crate::scanning::Scanning;
use crate::scope::{self, Pacer, UnknownZone};
use crate::secrets::Secrets;
use crate::shares::{self, Slot, Slots};
use crate::stages::screening::{Scorers, Screener};
use crate::sync::lock;
use crate::upstream::{Upstream, UpstreamProxy};
use crate::{connection, limits};

/// The kernel's filter around the sandbox.
pub trait Wall: Send + Sync {
    /// Sends TCP for `address` on `ports` to the proxy. It blocks, briefly, and is called once for each name.
    fn open(&self, address: std::net::Ipv4Addr, ports: &Ports) -> io::Result<()>;
}

pub struct GatewayConfig {
    pub policy: Policy,
    pub authority: Authority,
    pub secrets: Secrets,
    pub audit: Chain,
    pub wall: Arc<dyn Wall>,
    /// Trusted for origins, beside the host's own roots.
    pub extra_roots_pem: Vec<u8>,
    pub upstream_proxy: UpstreamProxy,
    /// The secrets that the guest itself holds.
    pub known: KnownSecrets,
    /// The model that `redact.names_model` asks for.
    pub names: Option<Arc<dyn NameFinder>>,
    /// The classifiers that `[injection]` and `[toxicity]` ask for.
    pub scorers: Scorers,
    /// From [`Gateway::export_redactions`], so that placeholders keep their meaning.
    pub saved_redactions: Option<Zeroizing<Vec<u8>>>,
    pub commons: Commons,
}

/// Made inside the sandbox's network namespace.
pub struct Listeners {
    pub dns_udp: std::net::UdpSocket,
    pub dns_tcp: std::net::TcpListener,
    pub proxy: std::net::TcpListener,
}

#[derive(Debug, thiserror::Error)]
pub enum GatewayError {
    #[error("a file in network.trust cannot be used: {0}. Each must hold certificates in PEM form")]
    ExtraRoots(String),
    #[error("the gateway cannot listen on the sandbox's sockets: {0}")]
    Listen(#[from] io::Error),
    #[error(transparent)]
    Redaction(#[from] RedactorError),
    #[error(transparent)]
    Transformation(#[from] BadExpression),
    #[error(transparent)]
    Hours(#[from] UnknownZone),
    #[error(transparent)]
    Rules(#[from] RulesError),
}

#[derive(Clone)]
pub struct Gateway(pub(crate) Arc<Core>);

pub(crate) struct Core {
    pub control: Arc<Control>,
    pub recorder: Recorder,
    pub secrets: Secrets,
    pub scanning: Arc<Scanning>,
    pub screener: Screener,
    pub pacer: Pacer,
    pub guardian: Option<Arc<Guardian>>,
    pub renewer: Renewer,
    pub authority: Authority,
    pub upstream: Upstream,
    pub wall: Arc<dyn Wall>,
    pub names: Mutex<NameTable>,
    pub requests: Arc<Semaphore>,
    slots: Slots,
    /// One permit for each byte of a body that is held whole, or of a decoder's window.
    pub buffers: Arc<Semaphore>,
    pub membership: std::sync::OnceLock<crate::engaged::Membership>,
}

impl Gateway {
    pub fn new(config: GatewayConfig) -> Result<Self, GatewayError> {
        let range: Ipv4Net = config.policy.network.synthetic_range();
        let scanning = Arc::new(Scanning::new(&config)?);
        let screener = Screener::new(&config)?;
        let pacer = Pacer::new(&config)?;
        let guardian = Guardian::new(&config)?;
        let renewer = Renewer::new(&config);
        let control = Arc::new(Control::new(config.policy));
        Ok(Self(Arc::new(Core {
            upstream: Upstream::new(
                control.clone(),
                config.upstream_proxy,
                &config.extra_roots_pem,
            )?,
            control,
            recorder: Recorder::new(config.audit, config.secrets.clone(), scanning.clone()),
            scanning,
            screener,
            pacer,
            guardian,
            renewer,
            secrets: config.secrets,
            authority: config.authority,
            wall: config.wall,
            names: Mutex::new(NameTable::new(range)),
            requests: Arc::new(Semaphore::new(shares::requests())),
            slots: Slots::new(),
            buffers: Arc::new(Semaphore::new(limits::BUFFERED_BYTES)),
            membership: Default::default(),
        })))
    }

    /// Starts the resolver and the proxy on the current tokio runtime.
    pub fn serve(&self, listeners: Listeners) -> Result<(), GatewayError> {
        listeners.dns_udp.set_nonblocking(true)?;
        let dns_udp = UdpSocket::from_std(listeners.dns_udp)?;
        let (dns_tcp, proxy) = (adopt(listeners.dns_tcp)?, adopt(listeners.proxy)?);

        let core = self.0.clone();
        self.spawn(dns::serve_udp(core.clone(), dns_udp));
        self.spawn(dns::serve_tcp(core.clone(), dns_tcp));
        self.spawn(tidy(core.clone()));
        if core.pacer.has_hours() {
            self.spawn(scope::enforce_hours(core.clone()));
        }
        if core.secrets.uses_vault() {
            self.spawn(follow_vault(core.clone()));
        }
        self.accept(proxy, move |stream, slot| {
            if let Ok(address) = connection::original_destination(&stream) {
                connection::start(core.clone(), stream, address, slot);
            }
        });
        Ok(())
    }

    /// Takes each connection to `port` of the host's loopback. What is not HTTP is relayed unread.
    pub fn serve_host_port(
        &self,
        listener: std::net::TcpListener,
        port: u16,
    ) -> Result<(), GatewayError> {
        let core = self.0.clone();
        self.accept(adopt(listener)?, move |stream, slot| {
            connection::start_to_host_port(core.clone(), stream, port, slot);
        });
        Ok(())
    }

    /// Records a packet that the kernel refused. It does not block, and needs no runtime.
    pub fn record_refused_packet(&self, protocol: &str, address: IpAddr, port: Option<u16>) {
        let host = self.0.host_at(address);
        let rejection = match port {
            Some(port) if protocol.eq_ignore_ascii_case("tcp") => {
                match self
                    .0
                    .control
                    .policy()
                    .network
                    .connect(&Destination { host: host.clone(), port })
                {
                    Err(refusal) => refusal.into(),
                    Ok(_) => {
                        Rejection::refused(rule::WALL, "the wall is not open for this address")
                            .remedy("connect by name")
                    }
                }
            }
            _ => Rejection::refused(
                rule::TCP_ONLY,
                format!("only TCP leaves the sandbox, and this is {protocol}"),
            ),
        };
        let event = rejection.event(Kind::Connect).host(host);
        self.0
            .recorder
            .note_folded(Event { port, ..event }.detail("protocol", protocol), Lane::Main);
    }

    /// Adopts a narrower policy, and resets every connection that relied on what went.
    pub fn narrow(&self, policy: Policy) {
        self.0.screener.narrow(&policy);
        self.0.guardian.iter().for_each(|guardian| guardian.narrow(&policy));
        for need in self.0.control.narrow(policy) {
            // One connection has several needs. Only the broadest that it lost is recorded.
            let destination = match need {
                Need::Connect(to) => to,
                Need::Relay(to) | Need::Request(to, _) | Need::Dial(to, _)
                    if self.0.control.policy().network.connect(&to).is_ok() =>
                {
                    to
                }
                _ => continue,
            };
            let closed = Event::new(Kind::Connect, Verdict::Deny, rule::WITHDRAWN).at(&destination);
            self.0
                .recorder
                .note_folded(closed.detail("reason", "its permission was withdrawn"), Lane::Main);
        }
    }

    /// Holds new connections and requests until [`resume`](Self::resume). Open ones are not read.
    pub fn pause(&self) {
        self.0.control.set_paused(true);
    }

    pub fn resume(&self) {
        self.0.control.set_paused(false);
    }

    pub fn authority(&self) -> &Authority {
        &self.0.authority
    }

    /// Which placeholder stands for which value. It holds the values, so keep it encrypted.
    pub fn export_redactions(&self) -> Zeroizing<Vec<u8>> {
        self.0.scanning.redactor.export()
    }

    /// How much text the injection layers have read. A turn that is sent again does not count.
    pub fn bytes_screened(&self) -> u64 {
        self.0.screener.bytes_checked()
    }

    /// How many connections have had to wait for others to close.
    pub fn connections_held_back(&self) -> u64 {
        self.0.slots.held_back()
    }

    /// How many may be open, and what can be done about that.
    pub fn connection_limit(&self) -> (usize, &'static str) {
        self.0.slots.limit()
    }

    /// Lets a login's refresh finish, and notes the counts of folded events. Call it before sealing the chain.
    pub fn flush(&self) {
        self.0.renewer.settle();
        self.0.recorder.flush();
    }

    /// Ends every task and connection of this gateway, for a runtime that outlives the sandbox.
    pub fn stop(&self) {
        self.0.control.stop();
        self.0.screener.stop();
        self.0.guardian.iter().for_each(|guardian| guardian.stop());
    }

    fn accept(&self, listener: TcpListener, start: impl FnMut(TcpStream, Slot) + Send + 'static) {
        let core = self.0.clone();
        self.spawn(async move { accept_loop(listener, || core.slots.take(), start).await });
    }

    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        spawn_until(&self.0.control.new_cut(), task);
    }
}

impl Core {
    /// What the guest means by `address`: the name that the resolver gave it to, or else the address itself.
    pub fn host_at(&self, address: IpAddr) -> Host {
        let IpAddr::V4(v4) = address else { return Host::Address(address) };
        lock(&self.names).name_at(v4).cloned().map_or(Host::Address(address), Host::Name)
    }
}

fn adopt(listener: std::net::TcpListener) -> io::Result<TcpListener> {
    listener.set_nonblocking(true)?;
    TcpListener::from_std(listener)
}

async fn tidy(core: Arc<Core>) {
    loop {
        sleep(limits::FOLD_WINDOW).await;
        core.recorder.flush();
        core.upstream.pool.expire();
    }
}

/// Requests look at the vault themselves. This is for streams, which may stay open for hours.
async fn follow_vault(core: Arc<Core>) {
    loop {
        sleep(limits::VAULT_POLL).await;
        // While the vault cannot be read no new request gets a key, and open streams are left alone.
        let _ = core.secrets.sync();
        for need in core.control.cut_carrying(&core.secrets.removed()) {
            if let Need::Secret(name, destination) = need {
                let event = Secrets::removal(&name).event(Kind::Secret).at(&destination);
                core.recorder.note(event.detail("secret", name));
            }
        }
    }
}
