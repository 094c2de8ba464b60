//! The corners of brokering. The end-to-end tests cover each mode with real clients.

use stockade_policy::DECOY;

use super::*;

const BEARER: &str = "Authorization: Bearer stockade:vault-managed\r\n";

/// Sends a request to an origin that answers once, and returns what each side received.
async fn exchange(bench: &Bench, request: [&str; 3], reply: [&str; 2]) -> (String, String) {
    let mut guest = bench.connect_tls().await;
    guest.request(request[0], request[1], request[2]).await;
    let mut origin = bench.accept_tls().await;
    let received = origin.message().await;
    origin.reply(&format!("Connection: close\r\n{}", reply[0]), reply[1]).await;
    (received, guest.message().await)
}

#[tokio::test]
async fn each_brokered_request_counts_once() {
    let bench = Bench::new(BOUND).await;
    for headers in [BEARER, "", BEARER] {
        let (received, _) = exchange(&bench, ["GET /", headers, ""], ["", ""]).await;
        assert_eq!(received.contains(KEY), !headers.is_empty());
    }
    let tally = bench.seal();
    assert_eq!((tally.requests_allowed, tally.keys_brokered), (3, 2));
}

#[tokio::test]
async fn requests_that_could_expose_or_sidestep_the_key_are_refused() {
    let bench = Bench::new(BOUND).await;
    let mut cleartext = bench.connect(80).await;
    cleartext.request("GET /", BEARER, "").await;
    cleartext.assert_refused(403, "secret-cleartext").await;

    let mut guest = bench.connect_tls().await;
    for (line, headers, rule) in [
        ("TRACE /", BEARER, "secret-trace"),
        ("GET /?api_key=canary", BEARER, "other-credential"),
        ("GET /", &format!("{BEARER}Authorization: Bearer canary\r\n"), "other-credential"),
        ("GET /", "Authorization: Bearer stockade:vault-managed-token-9\r\n", "secret-unavailable"),
    ] {
        guest.request(line, headers, "").await;
        guest.assert_refused(403, rule).await;
    }
    bench.assert_not_dialled().await;
    assert!(exchange(&bench, ["GET /", BEARER, ""], ["", ""]).await.0.contains(KEY));
}

#[tokio::test]
async fn only_cookies_that_the_host_set_go_back_to_it() {
    let with_cookies = ["GET /", "Cookie: mine=canary; issued=1\r\n", ""];
    let bench = Bench::new(BOUND).await;
    let (first, _) = exchange(&bench, with_cookies, ["Set-Cookie: issued=1; Secure\r\n", ""]).await;
    assert!(!first.contains("Cookie"), "{first}");
    assert!(exchange(&bench, with_cookies, ["", ""]).await.0.contains("Cookie: issued=1\r\n"));

    let lenient = Bench::new(&format!("{BOUND}\nother_credentials = 'allow'")).await;
    assert!(exchange(&lenient, with_cookies, ["", ""]).await.0.contains("mine=canary; issued=1"));
}

#[tokio::test]
async fn the_key_is_kept_out_of_header_names_trailers_and_the_log() {
    let bench = Bench::new(BOUND).await;
    let mut guest = bench.connect_tls().await;
    guest.request(&format!("GET /{KEY}"), "TE: trailers\r\n", "").await;
    let mut origin = bench.accept_tls().await;
    origin.message().await;
    let head = format!(
        "HTTP/1.1 200 OK\r\nX-{KEY}: 1\r\nTrailer: X-End\r\nTransfer-Encoding: chunked\r\n\r\n"
    );
    origin.send(&format!("{head}0\r\nX-End: {KEY}.\r\n\r\n")).await;

    let reply = guest.until("*.\r\n\r\n").await;
    bench.ask(&format!("{KEY}.b.test"), RecordType::A).await;
    bench.seal();
    let log = [Kind::Http, Kind::Dns, Kind::Secret].map(|kind| bench.stored(kind));
    let everything = format!("{reply}{log:?}").to_lowercase();
    assert!(
        everything.contains("*.b.test") && !everything.contains(&KEY.to_lowercase()),
        "{everything}"
    );
}

#[tokio::test]
async fn a_corrupt_reply_fails_and_is_recorded() {
    let bench = Bench::new(BOUND).await;
    let mut guest = bench.connect_tls().await;
    guest.request("GET /", BEARER, "").await;
    let mut origin = bench.accept_tls().await;
    origin.message().await;
    origin.reply("Content-Encoding: gzip\r\n", KEY).await;
    guest.rest().await.unwrap_err();
    assert_eq!(bench.refusals(), [counted("reply-unreadable", 1)]);
}

#[tokio::test]
async fn a_body_gets_real_values_only_in_grant_fields_at_the_exact_endpoint() {
    let bench = Bench::new(&format!("{BOUND}\nrefresh.url = 'https://a.test/token'")).await;
    let grant = format!(r#"{{"refresh_token":"{DECOY}","state":"{DECOY}"}}"#);
    let issued = ["", "access_token=issued-canary&scope=all"];

    let (received, reply) = exchange(&bench, ["POST /token", "", &grant], issued).await;
    assert!(
        received.ends_with(&format!(r#"{{"refresh_token":"{KEY}","state":"{DECOY}"}}"#)),
        "{received}"
    );
    assert!(reply.ends_with("access_token=stockade%3Avault-managed-token-1&scope=all"), "{reply}");

    for line in ["POST /token/../notes", "POST /token/notes", "POST /notes"] {
        let (received, reply) = exchange(&bench, [line, "", &grant], issued).await;
        assert!(
            received.ends_with(&grant) && !reply.contains("issued-canary"),
            "{received}{reply}"
        );
    }
    let with_token = format!("Authorization: Bearer {DECOY}-token-1\r\n");
    assert!(
        exchange(&bench, ["GET /me", &with_token, ""], ["", ""])
            .await
            .0
            .contains("Bearer issued-canary\r\n")
    );

    let mut guest = bench.connect_tls().await;
    guest.request("POST /token", "", "refresh_token=someone-elses-canary").await;
    guest.assert_refused(403, "other-credential").await;
}
