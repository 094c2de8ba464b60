//! Forwarding: the record, the pool, and how things end.

use http_body_util::{BodyExt, Empty, Full};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};

use super::*;

#[tokio::test]
async fn a_request_is_on_record_before_it_is_dialled_and_keeps_its_spelling() {
    let bench = Bench::new("").await;
    let mut guest = bench.connect(80).await;
    guest.request("GET /a%2Fb?q=canary", "x-ODD-Case: 1\r\n", "").await;

    let mut origin = bench.accept().await;
    assert_eq!(bench.stored(Kind::Http)[0].path.as_deref(), Some("/a%2Fb"));
    assert_eq!(
        origin.message().await,
        "GET /a%2Fb?q=canary HTTP/1.1\r\nHost: a.test\r\nx-ODD-Case: 1\r\n\r\n"
    );
    origin.reply("eTAG: 1\r\nAlt-Svc: h3=\":443\"\r\n", "ok").await;
    let reply = guest.message().await;
    assert!(reply.contains("eTAG: 1\r\n") && !reply.contains("h3="), "{reply}");
}

#[tokio::test]
async fn nothing_leaves_when_the_log_cannot_be_written() {
    let bench = Bench::new("").await;
    let mut guest = bench.connect(80).await;
    bench.seal();
    guest.request("GET /", "", "").await;
    guest.assert_refused(503, "audit-unavailable").await;
    bench.assert_not_dialled().await;
}

#[tokio::test]
async fn a_pooled_connection_that_dies_is_retried_only_if_that_is_safe() {
    let bench = Bench::new("").await;
    let mut guest = bench.connect(80).await;
    guest.request("GET /first", "", "").await;
    let mut origin = bench.accept().await;
    origin.message().await;
    origin.reply("", "1").await;
    guest.message().await;

    guest.request("GET /again", "", "").await;
    origin.message().await;
    drop(origin);
    let mut origin = bench.accept().await;
    assert!(origin.message().await.starts_with("GET /again "));
    origin.reply("", "2").await;
    assert!(guest.message().await.ends_with('2'));

    // It may have been acted on, on the pooled connection or on a fresh one.
    guest.request("POST /once", "", "body").await;
    tokio::select! {
        _ = origin.message() => drop(origin),
        fresh = bench.accept() => drop({ fresh }.message().await),
    }
    guest.assert_refused(502, "origin-failed").await;
    bench.assert_not_dialled().await;
}

#[tokio::test]
async fn a_body_that_ends_by_closing_is_whole_only_after_an_orderly_close() {
    for (version, orderly) in [("1.1", true), ("1.1", false), ("1.0", true), ("1.0", false)] {
        let bench = Bench::new("").await;
        let mut guest = bench.connect_tls().await;
        guest.send(&format!("GET / HTTP/{version}\r\nConnection: close\r\n\r\n")).await;
        let mut origin = bench.accept_tls().await;
        origin.message().await;
        origin.send("HTTP/1.0 200 OK\r\n\r\npartial").await;
        guest.until("partial").await;
        if orderly {
            origin.0.shutdown().await.unwrap();
        }
        drop(origin);
        let end = if version == "1.1" { "\r\n0\r\n\r\n" } else { "" };
        assert_eq!(guest.rest().await.ok().as_deref(), orderly.then_some(end), "HTTP/{version}");
    }
}

#[tokio::test]
async fn an_upload_goes_ahead_when_the_origin_says_so() {
    let bench = Bench::new("").await;
    let mut guest = bench.connect(80).await;
    guest.request("PUT /", "Expect: 100-continue\r\nContent-Length: 6\r\n", "").await;
    let mut origin = bench.accept().await;
    assert!(origin.until("\r\n\r\n").await.contains("Expect: 100-continue"));
    origin.send("HTTP/1.1 100 Continue\r\n\r\n").await;
    guest.until("100 Continue\r\n\r\n").await;
    guest.send("canary").await;
    origin.until("canary").await;
}

#[tokio::test]
async fn a_refused_upload_still_gets_its_reply() {
    let bench = Bench::new("network.deny = ['a.test/private']").await;
    let mut guest = bench.connect(80).await;
    guest.request("PUT /private", "", &"x".repeat(16 << 20)).await;
    let reply = guest.message().await;
    assert!(reply.starts_with("HTTP/1.1 403 "), "{reply}");
}

#[tokio::test]
async fn an_origin_cannot_switch_protocols_unasked() {
    let bench = Bench::new("").await;
    let mut guest = bench.connect(80).await;
    guest.request("GET /", "Connection: Upgrade\r\nUpgrade: h2c\r\n", "").await;
    let mut origin = bench.accept().await;
    assert!(!origin.message().await.contains("h2c"));
    origin
        .send("HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: h2c\r\n\r\n")
        .await;
    guest.assert_refused(502, "origin-failed").await;
}

async fn h2c_get(bench: &Bench) -> String {
    let guest = TokioIo::new(bench.connect(80).await.0);
    let (mut sender, connection) =
        hyper::client::conn::http2::handshake(TokioExecutor::new(), guest).await.unwrap();
    tokio::spawn(connection);
    let request =
        http::Request::get("http://a.test/").header("cookie", "a=1").header("cookie", "b=2");
    let reply =
        patiently(sender.send_request(request.body(Empty::<&[u8]>::new()).unwrap())).await.unwrap();
    String::from_utf8(reply.collect().await.unwrap().to_bytes().into()).unwrap()
}

#[tokio::test]
async fn cleartext_http2_reaches_an_http1_origin() {
    let bench = Bench::new("").await;
    let origin = async {
        let mut probe = bench.accept().await;
        probe.until("SM\r\n\r\n").await;
        probe.send("HTTP/1.1 505 Unsupported\r\n\r\n").await;
        let mut origin = bench.accept().await;
        let request = origin.message().await;
        origin.reply("", &request).await;
    };
    let (echo, ()) = tokio::join!(h2c_get(&bench), origin);
    assert!(echo.contains("Cookie: a=1; b=2\r\n") && echo.contains("Host: a.test\r\n"), "{echo}");
}

#[tokio::test]
async fn cleartext_http2_reaches_an_http2_origin() {
    let bench = Bench::new("").await;
    let echo = service_fn(|request: http::Request<_>| async move {
        http::Response::builder().body(Full::<bytes::Bytes>::from(request.uri().to_string()))
    });
    let origin = async {
        for _probe_then_request in 0..2 {
            let server = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
            tokio::spawn(server.serve_connection(TokioIo::new(bench.accept().await.0), echo));
        }
    };
    assert_eq!(tokio::join!(h2c_get(&bench), origin).0, "http://a.test/");
}
