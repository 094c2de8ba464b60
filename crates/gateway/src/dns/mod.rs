//! The guest's resolver. It answers from policy alone and has no way to ask anyone else.

pub(crate) mod message;
mod names;

use std::net::Ipv4Addr;
use std::sync::Arc;

use hickory_proto::rr::RecordType;
use message::{Answer, Question};
pub use names::NameTable;
use stockade_guard::known::Matcher;
use stockade_policy::{Destination, Host, HostName, NameGrant};
use stockade_store::{Event, Kind, Verdict};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::time::{sleep, timeout};

use crate::accept::accept_loop;
use crate::control::spawn_until;
use crate::gateway::Core;
use crate::limits;
use crate::record::Lane;
use crate::rejection::{Rejection, rule};
use crate::scanning::screen_name;
use crate::sync::lock;

const WITHHELD: &str = "the name is left out: it could not yet be checked for secrets";

type Index = Result<Arc<Matcher>, Rejection>;

pub async fn serve_udp(core: Arc<Core>, socket: UdpSocket) {
    let mut packet = vec![0; limits::DNS_QUERY_BYTES];
    loop {
        let Ok((length, guest)) = socket.recv_from(&mut packet).await else {
            sleep(limits::ACCEPT_BACKOFF).await;
            continue;
        };
        if let Some(reply) = reply(&core, &packet[..length]).await {
            // A lost reply is asked for again.
            let _ = socket.send_to(&reply, guest).await;
        }
    }
}

pub async fn serve_tcp(core: Arc<Core>, listener: TcpListener) {
    let slots = Arc::new(tokio::sync::Semaphore::new(limits::DNS_CONNECTIONS));
    accept_loop(
        listener,
        || slots.clone().acquire_owned(),
        |mut stream, slot| {
            let core = core.clone();
            spawn_until(&core.control.new_cut(), async move {
                let _ = stream.set_nodelay(true);
                while let Ok(Some(())) =
                    timeout(limits::DNS_IDLE, answer_one(&core, &mut stream)).await
                {
                }
                drop(slot);
            });
        },
    )
    .await;
}

async fn answer_one(core: &Core, stream: &mut TcpStream) -> Option<()> {
    let length = usize::from(stream.read_u16().await.ok()?);
    let mut packet = (length <= limits::DNS_QUERY_BYTES).then(|| vec![0; length])?;
    stream.read_exact(&mut packet).await.ok()?;
    let reply = reply(core, &packet).await?;
    let length = u16::try_from(reply.len()).ok()?;
    stream.write_all(&[&length.to_be_bytes(), &reply[..]].concat()).await.ok()
}

/// A lookup sends nothing out, and a connection waits for the index in any case. So when the index
/// is slow the guest gets its answer before its resolver gives up, and the name is checked later.
async fn reply(core: &Core, packet: &[u8]) -> Option<Vec<u8>> {
    let known = timeout(limits::DNS_INDEX_WAIT, core.scanning.known()).await.ok();
    message::reply(packet, |question| answer(core, known.clone(), question))
}

fn answer(core: &Core, known: Option<Index>, question: &Question) -> Answer {
    let is_listed = |name| core.control.policy().network.lists(&name);
    let may_be_logged = known.is_some() || HostName::parse(&question.name).is_ok_and(is_listed);
    let verdict = known.transpose().and_then(|known| judge(core, known, question));
    let (answer, event) = match verdict {
        Err(rejection) => (Answer::NoSuchName, rejection.event(Kind::Dns)),
        Ok((name, grant)) => {
            let allowed = Event::new(Kind::Dns, Verdict::Allow, grant.rule());
            match (question.record_type == RecordType::A).then(|| assign(core, name, &grant)) {
                None => (Answer::Empty, allowed),
                Some(Ok(address)) => (Answer::Address(address), allowed),
                Some(Err(rejection)) => (Answer::Failure, rejection.event(Kind::Dns)),
            }
        }
    };
    let lane = match question.record_type {
        RecordType::A => Lane::Main,
        RecordType::AAAA => Lane::Aaaa,
        _ => Lane::OtherRecord,
    };
    let event = match may_be_logged {
        true => event.host(question.name.to_ascii_lowercase()),
        false => Event::new(event.kind, event.verdict, event.rule).detail("reason", WITHHELD),
    };
    core.recorder.note_folded(event, lane);
    answer
}

fn judge(
    core: &Core,
    known: Option<Arc<Matcher>>,
    question: &Question,
) -> Result<(HostName, NameGrant), Rejection> {
    let name = HostName::parse(&question.name)?;
    if let Some(known) = known {
        screen_name(core, known, &Destination { host: Host::Name(name.clone()), port: 443 })?;
    }
    let grant = core.control.policy().network.resolve(&name).map_err(|mut refusal| {
        // Allowing a reverse lookup would not give it an answer.
        refusal.remedy.take_if(|_| question.record_type == RecordType::PTR);
        refusal
    })?;
    Ok((name, grant))
}

/// The wall is opened first, so that the guest never holds an address that does not work yet.
fn assign(core: &Core, name: HostName, grant: &NameGrant) -> Result<Ipv4Addr, Rejection> {
    let mut names = lock(&core.names);
    if let Some(address) = names.address_of(&name) {
        return Ok(address);
    }
    let address = names.next_address().ok_or_else(|| {
        Rejection::unavailable(
            rule::TOO_MANY_NAMES,
            "the sandbox has resolved as many names as it may",
        )
        .remedy("start a new sandbox")
    })?;
    core.wall.open(address, grant.ports()).map_err(|error| {
        Rejection::unavailable(
            rule::INTERNAL,
            format!("the wall could not be opened for the name: {error}"),
        )
    })?;
    names.push(name);
    Ok(address)
}
