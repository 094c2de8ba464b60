use std::os::unix::net::UnixStream;
use std::sync::mpsc::{Receiver, channel};
use std::thread;

use super::stream::WINDOW_BYTES;
use super::*;

fn host_on(socket: &UnixStream) -> Arc<Link> {
    let (host, port) = (Link::new(socket.try_clone().unwrap()), socket.try_clone().unwrap());
    let follower = Arc::clone(&host);
    thread::spawn(move || follower.follow_guest(port));
    host
}

/// A host, its socket, and the streams that its guest is asked to serve.
fn pair() -> (Arc<Link>, UnixStream, Receiver<Stream>) {
    let (near, far) = UnixStream::pair().unwrap();
    let (served, streams) = channel();
    let guest = Link::new(far.try_clone().unwrap());
    let serve = move |new: Vec<Stream>| new.into_iter().for_each(|one| served.send(one).unwrap());
    thread::spawn(move || guest.follow_host(far, serve));
    (host_on(&near), near, streams)
}

/// What the host makes of these bytes from a guest that it has opened one stream to.
fn verdict_on(bytes: &[u8]) -> io::Error {
    let host = Link::new(io::sink());
    let [stream] = host.open().unwrap();
    host.follow_guest(bytes);
    assert!((&stream).write(b"x").is_err());
    host.failure().unwrap()
}

#[test]
fn a_full_stream_holds_up_no_other() {
    let (host, _, served) = pair();
    let [full, other] = host.open().unwrap();
    let (far_full, far_other) = (served.recv().unwrap(), served.recv().unwrap());
    let data: Vec<u8> = (0..WINDOW_BYTES * 5).map(|index| (index % 251) as u8).collect();
    full.set_patience(Some(PATIENCE));
    (&full).write_all(&data[..WINDOW_BYTES]).unwrap();

    (&other).write_all(b"hello").unwrap();
    other.end();
    assert_eq!(io::read_to_string(&far_other).unwrap(), "hello");
    (&far_other).write_all(b"still open").unwrap();
    drop(far_other);
    assert_eq!(io::read_to_string(&other).unwrap(), "still open");

    let reader = thread::spawn(move || {
        let mut received = Vec::new();
        (&far_full).read_to_end(&mut received).map(|_| received)
    });
    (&full).write_all(&data[WINDOW_BYTES..]).unwrap();
    drop(full);
    assert!(reader.join().unwrap().unwrap() == data);
}

#[test]
fn each_breach_of_the_protocol_ends_the_link() {
    let flood = Frame::Data(0, &[0; MAX_DATA_BYTES]).encode().repeat(9);
    for (bytes, reason) in [
        (b"\xffgarbage!".to_vec(), "no known kind"),
        (b"D\0\0\0\0\xff\xff\xff\xff".to_vec(), "too long"),
        (Frame::Data(7, b"x").encode(), "never opened"),
        (Frame::Open { first: 1, count: 1 }.encode(), "out of turn"),
        (Frame::Parked.encode(), "out of turn"),
        (Frame::Credit(0, 1).encode(), "more credit"),
        ([Frame::End(0).encode(), Frame::Data(0, b"x").encode()].concat(), "more data"),
        (flood, "more data"),
    ] {
        let verdict = verdict_on(&bytes);
        assert_eq!(verdict.kind(), ErrorKind::InvalidData);
        assert!(verdict.to_string().contains(reason), "{verdict}");
    }
}

#[test]
fn a_frame_cut_anywhere_is_only_an_end() {
    let frame = Frame::Data(0, b"some data").encode();
    for length in 0..=frame.len() {
        assert_eq!(verdict_on(&frame[..length]).kind(), ErrorKind::UnexpectedEof);
    }
}

#[test]
fn streams_outlast_a_save_and_are_orphans_in_a_clone() {
    let (host, socket, served) = pair();
    let [stream] = host.open().unwrap();
    let far = served.recv().unwrap();
    drop(host.park(PATIENCE).unwrap());
    (&far).write_all(b"!").unwrap();
    (&stream).read_exact(&mut [0]).unwrap();

    let parked = host.park(PATIENCE).unwrap();
    (&socket).write_all(&Frame::Restart.encode()).unwrap();
    assert!(is_orphaned(&(&far).read(&mut [0]).unwrap_err()));
    assert!(is_orphaned(&(&far).write(b"!").unwrap_err()));
    drop(parked);
}

#[test]
fn a_silent_guest_is_given_up_on() {
    let host = Link::new(io::sink());
    let [stream] = host.open().unwrap();
    stream.set_patience(Some(1));
    assert_eq!((&stream).read(&mut [0]).unwrap_err().kind(), ErrorKind::TimedOut);
}
