//! Names, and what happens to a connection before any request.

use hickory_proto::op::ResponseCode;

use super::*;

#[tokio::test]
async fn only_allowed_names_resolve_and_a_lookup_counts_once() {
    let bench = Bench::new("").await;
    let address = bench.address().await;
    assert_eq!(*bench.wall.0.lock().unwrap(), [address]);
    assert_eq!(bench.address().await, address);
    let ipv6 = bench.ask(HOST, RecordType::AAAA).await;
    assert_eq!((ipv6.metadata.response_code, ipv6.answers.len()), (ResponseCode::NoError, 0));

    for record_type in [RecordType::A, RecordType::AAAA].repeat(2) {
        assert_eq!(
            bench.ask("b.test", record_type).await.metadata.response_code,
            ResponseCode::NXDomain
        );
    }
    assert_eq!(bench.wall.0.lock().unwrap().len(), 1);
    assert_eq!(bench.refusals(), [counted("host-not-allowed", 2)]);
}

#[tokio::test]
async fn a_refused_packet_is_recorded_under_its_name_with_a_remedy() {
    let bench = Bench::new("").await;
    let address = bench.address().await.into();
    for protocol in ["tcp", "tcp", "udp"] {
        bench.gateway.record_refused_packet(protocol, address, Some(22));
    }
    let [tcp, udp] = &bench.seal().refusals[..] else { panic!("expected two groups") };
    assert_eq!(
        (tcp.host.as_deref(), tcp.remedy.as_deref(), tcp.count),
        (Some(HOST), Some("--allow a.test:22"), 2)
    );
    assert_eq!((udp.rule.as_str(), &udp.remedy), ("tcp-only", &None));
}

#[tokio::test]
async fn an_origin_that_speaks_first_is_relayed_with_half_close() {
    let bench = Bench::new("").await;
    let mut guest = bench.connect(7000).await;
    let mut origin = bench.accept().await;
    assert_eq!(bench.stored(Kind::Connect).len(), 1, "the dial is on record before it is made");
    origin.send("220 ready\r\n").await;
    guest.until("220 ready\r\n").await;

    guest.send("QUIT").await;
    guest.0.shutdown().await.unwrap();
    assert_eq!(origin.rest().await.unwrap(), "QUIT");
    origin.send("bye").await;
    drop(origin);
    assert_eq!(guest.rest().await.unwrap(), "bye");
    assert_eq!(bench.stored(Kind::Connect)[1].detail["inspected"], false);
}

#[tokio::test]
async fn waiting_does_not_get_tls_past_inspection() {
    let bench = Bench::new("").await;
    let guest = bench.connect(7000).await;
    let mut probe = bench.accept().await;

    let mut guest = bench.secure(guest).await;
    assert_eq!(probe.rest().await.unwrap(), "");
    guest.send("GET / HTTP/1.1\r\nHost: b.test\r\n\r\n").await;
    guest.assert_refused(403, "host-mismatch").await;
}

#[tokio::test]
async fn another_protocol_inside_tls_reaches_a_verified_origin() {
    let bench = Bench::new("").await;
    let guest = bench.connect(7000).await;
    let _probe = bench.accept().await;
    let mut guest = bench.secure(guest).await;

    let mut origin = bench.accept_tls().await;
    guest.send("*1\r\n$4\r\nPING\r\n").await;
    origin.until("PING\r\n").await;
    origin.send("+PONG\r\n").await;
    guest.until("+PONG\r\n").await;
}

#[tokio::test]
async fn odd_bytes_are_never_relayed_where_http_is_required() {
    let with_secret = "[[secrets]]\nenv = 'KEY'\nhosts = ['a.test:7000']";
    for (policy, port) in
        [("", 80), ("", 443), (with_secret, 7000), ("network.deny = ['a.test:7000/x']", 7000)]
    {
        let bench = Bench::new(policy).await;
        let mut guest = bench.connect(port).await;
        guest.send("\0canary").await;
        guest.rest().await.unwrap_err();
        bench.assert_not_dialled().await;
        assert_eq!(bench.refusals(), [counted("not-http", 1)]);
    }
    let bench = Bench::new("").await;
    let mut guest = bench.connect(7000).await;
    guest.send("\0canary").await;
    bench.accept().await.until("\0canary").await;
}

#[tokio::test]
async fn a_host_port_is_relayed_and_recorded() {
    let bench = Bench::new("").await;
    let inside = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let mut guest = Peer(Box::new(TcpStream::connect(inside.local_addr().unwrap()).await.unwrap()));
    let port = bench.origin.local_addr().unwrap().port();
    bench.gateway.serve_host_port(inside, port).unwrap();

    guest.send("canary").await;
    bench.accept().await.until("canary").await;
    assert_eq!(bench.stored(Kind::Connect)[0].port, Some(port));
}

#[tokio::test]
async fn a_dead_address_does_not_hide_a_live_one() {
    // Bound and not listening, so that it refuses.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (dead, live) = (socket.local_addr().unwrap(), listener.local_addr().unwrap());

    assert_eq!(crate::upstream::race([dead, live]).await.unwrap().1, live);
    assert_eq!(
        crate::upstream::race([dead]).await.unwrap_err().kind(),
        io::ErrorKind::ConnectionRefused
    );
}
