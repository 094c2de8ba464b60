//! What an operator does to a running gateway.

use super::*;

const STREAM: &str = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";

/// A reply that is under way, as guest and origin.
async fn open_stream(bench: &Bench, line: &str, headers: &str) -> (Peer, Peer) {
    let mut guest = bench.connect_tls().await;
    guest.request(line, headers, "").await;
    let mut origin = bench.accept_tls().await;
    origin.message().await;
    origin.send(STREAM).await;
    assert_flows(&mut guest, &mut origin).await;
    (guest, origin)
}

async fn assert_flows(guest: &mut Peer, origin: &mut Peer) {
    origin.send("6\r\ntick\n\n\r\n").await;
    guest.until("tick\n\n\r\n").await;
}

#[tokio::test]
async fn a_pause_holds_requests_and_connections_until_resumed() {
    let bench = Bench::new("").await;
    let mut web = bench.connect_tls().await;
    bench.gateway.pause();
    web.request("GET /", "", "").await;
    bench.assert_not_dialled().await;
    bench.gateway.resume();
    bench.accept_tls().await.message().await;

    bench.gateway.pause();
    let mut raw = bench.connect(7000).await;
    raw.send("\0canary").await;
    bench.assert_not_dialled().await;
    bench.gateway.resume();
    bench.accept().await.until("canary").await;
}

#[tokio::test]
async fn withdrawing_a_host_resets_its_streams_and_explains_itself_afterwards() {
    let bench = Bench::new("").await;
    let address = bench.address().await;
    let (mut guest, mut origin) = open_stream(&bench, "GET /", "").await;
    bench.withdraw("b.test");
    assert_flows(&mut guest, &mut origin).await;

    bench.withdraw(HOST);
    assert_eq!(guest.rest().await.unwrap_err().kind(), io::ErrorKind::ConnectionReset);
    origin.rest().await.unwrap_err();

    let mut late = bench.secure(bench.connect_to((address, 443).into()).await).await;
    late.request("GET /", "", "").await;
    assert!(late.message().await.starts_with("HTTP/1.1 403 "));
    bench.assert_not_dialled().await;
    assert_eq!(bench.refusals()[0], counted("withdrawn", 1));
}

#[tokio::test]
async fn withdrawing_a_path_cuts_only_what_could_be_using_it() {
    let bench = Bench::new("").await;
    let (mut inside, _origin) = open_stream(&bench, "GET /private/feed", "").await;
    let (mut outside, mut origin) = open_stream(&bench, "GET /public/feed", "").await;
    let mut raw = bench.connect(7000).await;
    raw.send("\0canary").await;
    let mut raw_origin = bench.accept().await;
    raw_origin.until("canary").await;

    bench.withdraw("a.test:*/private");
    inside.rest().await.unwrap_err();
    raw.rest().await.unwrap_err();
    assert_flows(&mut outside, &mut origin).await;
}

#[tokio::test]
async fn a_stream_outlives_a_rotation_and_ends_with_a_removal() {
    let bench = Bench::new(BOUND).await;
    let (mut keyed, mut origin) =
        open_stream(&bench, "GET /", "X-Api-Key: stockade:vault-managed\r\n").await;
    let (mut keyless, mut other_origin) = open_stream(&bench, "GET /", "").await;
    let vault = Vault::open(&bench.home);

    vault.rotate("KEY", &SecretValue::new("rotated-canary")).unwrap();
    bench.gateway.0.secrets.sync().unwrap();
    origin.send("f\r\nrotated-canary\n\r\n").await;
    keyed.until("**************\n").await;

    vault.remove("KEY").unwrap();
    keyed.rest().await.unwrap_err();
    assert_flows(&mut keyless, &mut other_origin).await;
}
