//! Names, ports, wildcards, denies and groups.

use stockade_policy::{CanonicalPath, Destination, HostName, Ports};

use super::*;

fn ports(policy: &Policy, name: &str) -> Result<Ports, String> {
    let grant = policy.network.resolve(&HostName::parse(name).unwrap());
    grant.map(|grant| grant.ports().clone()).map_err(|refusal| refusal.rule)
}

#[test]
fn an_empty_or_omitted_list_denies_everything() {
    for text in ["", "[network]", "[network]\nallow = []"] {
        let policy = load(text).unwrap();
        assert_eq!(ports(&policy, "a.test"), Err("host-not-allowed".into()));
        assert_refused(&policy, "a.test", "host-not-allowed");
        assert_refused(&policy, "192.0.2.1", "host-not-allowed");
        assert_eq!(policy.network.address_rules(), []);
    }
    assert_eq!(verdict(&network(&["a.test"], &[]), "a.test"), Ok("allow:a.test".into()));
}

#[test]
fn a_guest_name_with_odd_bytes_or_a_numeric_spelling_is_no_name() {
    let long = format!("{}.test", "a".repeat(64));
    let too_many = "a.".repeat(128);
    for name in [
        "",
        ".",
        "a..test",
        ".a.test",
        "a.test..",
        "a.test\0.b.test",
        "a b.test",
        " a.test",
        "a\n.test",
        "a\x7f.test",
        "bücher.test",
        "*.test",
        "a.test:443",
        "0x7f.1",
        "2130706433",
        "0X7F000001",
        "0177.0.0.1",
        "127.1",
        "127.0.0.1",
        "1.0x",
        &long,
        &too_many,
    ] {
        assert_eq!(HostName::parse(name).unwrap_err().rule, "invalid-name", "{name:?}");
    }
    for name in ["1.test", "0x7f.test", "_srv.a-b.test", "db", "a.1x"] {
        assert_eq!(HostName::parse(name).unwrap().as_str(), name);
    }
}

#[test]
fn a_dot_inside_a_dns_label_is_not_a_separator() {
    assert_eq!(HostName::from_labels([&b"A"[..], b"test"]).unwrap().as_str(), "a.test");
    assert_eq!(HostName::from_labels([&b"a.test"[..]]).unwrap_err().rule, "invalid-name");
}

#[test]
fn case_and_a_trailing_dot_do_not_alter_a_verdict() {
    let policy = network(&["*.A.Test."], &["ADS.a.test"]);
    for name in ["x.a.test", "X.A.TEST."] {
        assert_eq!(ports(&policy, name), Ok(Ports::Listed(vec![80, 443])));
    }
    for name in ["ads.a.test", "Ads.A.Test."] {
        assert_eq!(ports(&policy, name), Err("deny:ads.a.test".into()));
    }
}

#[test]
fn a_suffix_matches_whole_labels_and_warns() {
    let policy = network(&["*.a.test"], &[]);
    assert_allowed(&policy, "x.a.test");
    assert_allowed(&policy, "y.x.a.test");
    for name in ["a.test", "xa.test", "x.a.test.b.test"] {
        assert_refused(&policy, name, "host-not-allowed");
    }
    for wildcard in [policy, network(&["*"], &[])] {
        assert!(wildcard.warnings[0].contains("subdomain labels"), "{:?}", wildcard.warnings);
    }
    assert_eq!(network(&["a.test"], &[]).warnings, [""; 0]);
}

#[test]
fn an_entry_opens_its_own_ports_only() {
    let policy = network(&["a.test:443", "b.test", "c.test:*", "b.test:22"], &[]);
    assert_allowed(&policy, "a.test:443");
    assert_refused(&policy, "a.test:80", "port-not-allowed");
    assert_eq!(remedy(&policy, "a.test:8443").unwrap(), "--allow a.test:8443");
    assert_eq!(ports(&policy, "b.test"), Ok(Ports::Listed(vec![22, 80, 443])));
    assert_eq!(ports(&policy, "c.test"), Ok(Ports::Any));

    let open = network(&["*"], &[]);
    assert_allowed(&open, "192.0.2.1:80");
    assert_refused(&open, "a.test:22", "port-not-allowed");
}

#[test]
fn deny_wins_on_every_port_unless_it_names_one() {
    let allow = ["a.test:*", "b.test", "c.test:*", "d.test:22"];
    let policy = network(&allow, &["a.test", "b.test:80", "https://c.test/", "*:22"]);
    assert_refused(&policy, "a.test:5432", "deny:a.test");
    assert_refused(&policy, "c.test:80", "deny:c.test");
    assert_eq!(remedy(&policy, "a.test"), None);
    assert_eq!(ports(&policy, "b.test"), Ok(Ports::Listed(vec![443])));
    assert_eq!(ports(&policy, "d.test"), Err("deny:*:22".into()));
}

#[test]
fn passthrough_allows_its_hosts_and_cannot_meet_a_path_rule() {
    let policy = load("network = { passthrough = ['p.test'], allow = ['a.test'] }").unwrap();
    let passthrough = |host| policy.explain(&Question::parse(host).unwrap()).unwrap().passthrough;
    assert!(passthrough("p.test") && !passthrough("a.test"));
    assert_fails(load("network.passthrough = ['p.test/x']"), "cannot have a path");
    for list in ["allow", "deny"] {
        let text = format!("network = {{ passthrough = ['*.test'], {list} = ['p.test/x'] }}");
        assert_fails(load(&text), "cannot be checked");
    }
    assert_fails(policy.withdraw("p.test/x", &Groups::default()), "cannot be checked");
}

#[test]
fn a_withdrawal_also_voids_permits_given_before_it() {
    let policy = network(&["a.test", "@github"], &[]);
    let permit = policy.network.connect(&Destination::parse("a.test", 443).unwrap()).unwrap();
    let (path, address) = (CanonicalPath::parse("/").unwrap(), "192.0.2.1:443".parse().unwrap());
    assert_eq!(
        policy.network.request(&permit, &Action::plain("GET"), &path).unwrap().rule(),
        "allow:a.test"
    );

    let narrowed = policy.withdraw("A.test", &Groups::default()).unwrap();
    assert_eq!(
        narrowed.network.request(&permit, &Action::plain("GET"), &path).unwrap_err().rule,
        "withdrawn:a.test"
    );
    assert_eq!(narrowed.network.dial(&permit, address).unwrap_err().rule, "withdrawn:a.test");
    assert_allowed(&narrowed, "api.github.com");
    let narrowed = narrowed.withdraw("@github", &Groups::default()).unwrap();
    assert_refused(&narrowed, "api.github.com", "withdrawn:@github");
}

#[test]
fn every_built_in_group_loads_with_exact_hosts() {
    for name in Groups::default().names().filter(|name| *name != "packages") {
        let policy = allowing(&format!("@{name}")).unwrap();
        assert!(!policy.network.allow_rules().is_empty() && policy.warnings.is_empty(), "{name}");
    }
    let models = allowing("@Models").unwrap();
    assert_eq!(verdict(&models, "api.anthropic.com"), Ok("allow:@models".into()));
    assert_refused(&models, "github.com", "host-not-allowed");
    assert_fails(allowing("@gihtub"), "did you mean @github?");
}

#[test]
fn a_config_file_defines_groups_that_may_nest() {
    let read = |text| Groups::from_toml(text, Path::new("config.toml"));
    let groups = read("[groups]\nwork = ['a.test:22', '@more']\nmore = ['@openai', '@work']");
    let draft = Draft::from_toml("network.allow = ['@work']", Path::new("p.toml")).unwrap();
    let policy = draft.compile(&groups.unwrap()).unwrap();
    assert_allowed(&policy, "a.test:22");
    assert_eq!(verdict(&policy, "api.openai.com"), Ok("allow:@work".into()));

    assert_fails(read("[groups]\ngithub = ['a.test']"), "config.toml:2:1: @github is built in");
    assert_fails(read("[groups]\nwork = ['@nope']"), "config.toml:2:9: unknown group @nope");
    assert_fails(read("[groups]\nwork = ['']"), "blank");
    assert_fails(read("[group]"), "did you mean `groups`?");
    assert_fails(read("version = 2"), "upgrade");
}
