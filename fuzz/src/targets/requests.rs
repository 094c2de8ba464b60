//! Names, paths and the heads of requests, against what a browser and an origin would make of them.

use std::sync::LazyLock;

use stockade_gateway::fetch::Url;
use stockade_guard::action::{HttpAction, Reader, canonical_path};
use stockade_guard::body::{Document, Escaping};
use stockade_policy::{
    Action, Attempt, CanonicalPath, Destination, Host, HostName, Policy, Question, ScopeRequest,
    propose,
};

use crate::canary::policy;
use crate::{Input, Target};

pub const TARGET: Target = Target {
    name: "requests",
    checks: &[
        ("name", name),
        ("path", path),
        ("request", request),
        ("credential", |input| stockade_gateway::fuzzing::credential(input.data)),
        ("redirect", redirect),
    ],
    sources: &[
        "policy/src/action.rs",
        "policy/src/path.rs",
        "policy/src/scope",
        "guard/src/action",
        "gateway/src/secrets",
        "gateway/src/sigv4",
        "gateway/src/sigv4.rs",
    ],
};

static NETWORK: LazyLock<Policy> = LazyLock::new(|| {
    policy(
        "network.allow = ['narrow.test/ok', 'git-fetch git.test/ok', 'wide.test', '*.any.test']
         network.deny = ['wide.test/admin', 'no.any.test']",
    )
});

pub(super) static SCOPED: LazyLock<Policy> = LazyLock::new(|| {
    policy(
        "scope.target = ['shop.test']
         scope.visit = ['cdn.test']
         scope.protect = 'all'
         scope.urls = [
           { match = 'shop.test/admin', access = 'blocked' },
           { match = 'shop.test/login', access = 'auth-only', accounts = ['al'] },
         ]",
    )
});

/// What is printed parses to the same, and nothing that passes for a name is an address to a client.
fn name(input: Input) {
    let text = input.text();
    drop(Question::parse(&text).map(|question| NETWORK.explain(&question)));
    let Ok(destination) = Destination::parse(&text, 443) else { return };
    assert_eq!(Destination::parse(&destination.to_string(), 80).as_ref(), Ok(&destination));
    match &destination.host {
        Host::Address(address) => assert_eq!(address.to_canonical(), *address),
        Host::Name(name) => {
            let labels = name.as_str().split('.').map(str::as_bytes);
            assert_eq!(HostName::from_labels(labels).as_ref(), Ok(name));
            if let Ok(url) = Url::parse(&format!("http://{name}/")) {
                assert_eq!(url.domain(), Some(name.as_str()));
            }
        }
    }
    if NETWORK.network.connect(&destination).is_ok() {
        let host = destination.host.to_string();
        assert!(host.ends_with(".test") && host != "no.any.test", "{host}");
    }
}

/// The first segment, as a browser reads the path and as the guardian does.
fn first_segments(path: &CanonicalPath) -> [String; 2] {
    let url = Url::parse(&format!("http://a.test/.{path}")).expect("any path makes a URL");
    [url.path(), path.path()].map(|path| {
        canonical_path(path).split('/').nth(1).unwrap_or_default().trim_end_matches(".git").into()
    })
}

/// No reading of an allowed path leaves an allowed prefix, or enters a denied one.
fn path(input: Input) {
    let Ok(path) = CanonicalPath::parse(&input.text()) else { return };
    let action = Action::of(input.pick(&["GET", "POST"]), &path, std::iter::empty());
    for host in ["narrow.test", "git.test", "wide.test"] {
        let destination = Destination::parse(host, 443).expect("it is a name");
        let permit = NETWORK.network.connect(&destination).expect("it is allowed");
        match NETWORK.request(&permit, &action, &path) {
            Ok(_) if host == "wide.test" => {
                assert!(path.path().contains(".git") || first_segments(&path) != ["admin"; 2]);
            }
            Ok(_) => assert_eq!(first_segments(&path), ["ok"; 2]),
            // People paste these into a shell.
            Err(refusal) => assert!(!refusal.remedy.unwrap_or_default().contains(['$', ';', '|'])),
        }
        let attempt = Attempt::Request(destination.clone(), action.clone(), path.clone());
        if input.choice.is_multiple_of(16) {
            propose(&destination.host, &[(&attempt, 1)]).expect("an entry can name this host");
        }
    }
}

/// `METHOD TARGET`, headers and a body, with bare line feeds.
fn request(input: Input) {
    let text = input.text();
    let (head, body) = text.split_once("\n\n").unwrap_or((&text, ""));
    let mut lines = head.split('\n');
    let (method, target) = lines.next().and_then(|line| line.split_once(' ')).unwrap_or_default();
    let builder = lines
        .filter_map(|line| line.split_once(": "))
        .fold(http::Request::builder().method(method).uri(target), |builder, (name, value)| {
            builder.header(name, value)
        });
    let (Ok(request), Ok(target)) = (builder.body(()), CanonicalPath::parse(target)) else {
        return;
    };
    let headers = Vec::from_iter(request.headers().iter().map(|(name, value)| {
        (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into_owned())
    }));
    let host = input.pick(&["shop.test", "shop.test", "shop.test", "cdn.test"]);
    let destination = &Destination::parse(host, 443).expect("it is a name");
    let (target, headers, body) = (&target, &headers[..], body.as_bytes());

    let scope = SCOPED.scope().expect("it has a scope");
    let asked = ScopeRequest { destination, method, target, headers, body: Some(body) };
    match (scope.admit(&asked), host) {
        (Err(_), _) => {}
        (Ok(_), "cdn.test") => assert!(["GET", "HEAD", "OPTIONS"].contains(&method)),
        (Ok(_), _) if target.path() == "/login" => assert_only_al_logs_in(body),
        (Ok(_), _) => assert_ne!(canonical_path(target.path()), "/admin"),
    }

    let (methods, is_for_model) = (&[method.to_owned()], input.choice & 4 != 0);
    let action =
        HttpAction { methods, destination, tier: None, target, headers, body, is_for_model };
    for reader in [Reader::Rules, Reader::Model] {
        assert!(action.view(reader).is_object());
    }
    stockade_gateway::fuzzing::request_head(request.into_parts().0);
}

fn assert_only_al_logs_in(body: &[u8]) {
    if let Some(json) = Document::new(body, "").json() {
        return assert_eq!(json.root().text_at("username").as_deref(), Some("al"));
    }
    for pair in body.split(|byte| b"&;".contains(byte)) {
        let pair = Escaping::Form.decode(pair);
        assert!(!pair.starts_with(b"username=") || *pair == *b"username=al");
    }
}

fn redirect(input: Input) {
    if let Ok(Ok(location)) =
        http::HeaderValue::from_bytes(input.data).as_ref().map(|it| it.to_str())
    {
        stockade_server::fuzzing::redirect(location);
    }
}
