//! The `[sandbox]` table and its flags.

use std::time::Duration;

use stockade_policy::{Mount, WorkspaceMode, parse_duration};

use super::*;

fn list(items: &[&str]) -> Vec<String> {
    items.iter().map(ToString::to_string).collect()
}

#[test]
fn every_flag_has_a_key_that_means_the_same() {
    let text = "
        [sandbox]
        isolation = 'vm'
        emulate = true
        image = 'base'
        user = 'root'
        workspace = '/w'
        workspace_mode = 'readonly'
        apply = true
        continue = true
        review_layer = 'copy'
        home = 'kept'
        name = 'one'
        mounts = ['/a:/b:rw']
        env = ['A=1', 'B']
        tools = ['node']
        publish = [3000, '8080:80']
        host_ports = [5432]
        timeout = '10m'
        memory = '2GiB'
        cpus = 1.5
        disk = '1GiB'
        processes = 100
        [network]
        allow = ['a.test']
        [[secrets]]
        env = 'KEY'
        hosts = ['b.test']";
    let flags = Flags {
        allow: list(&["a.test"]),
        secrets: list(&["KEY@b.test"]),
        publish: list(&["3000", "8080:80"]),
        host_ports: list(&["5432"]),
        mounts: list(&["/a:/b:rw"]),
        env: list(&["A=1", "B"]),
        tools: list(&["node"]),
        isolation: Some("VM".into()),
        emulate: true,
        image: Some("base".into()),
        user: Some("root".into()),
        workspace_mode: Some("read-only".into()),
        apply: true,
        continues: true,
        review_layer: Some("copy".into()),
        home: Some("kept".into()),
        name: Some("one".into()),
        timeout: Some("600".into()),
        memory: Some("2g".into()),
        cpus: Some("1.5".into()),
        disk: Some("1g".into()),
        processes: Some("100".into()),
        workspace: Some("/w".into()),
        ..Flags::default()
    };
    let policy = load(text).unwrap();
    assert_eq!(load_with("", &flags).unwrap(), policy);
    assert_eq!(load_with(text, &flags).unwrap(), policy);
    let expected = serde_json::json!({
        "isolation": "vm", "image": "base", "user": "root", "workspace": "/w",
        "workspace_mode": "readonly", "home": "kept", "name": "one", "tools": ["node"],
        "mounts": [{ "source": "/a", "target": "/b", "writable": true }],
        "env": [{ "name": "A", "from": "policy" }, { "name": "B", "from": "host" }],
        "publish": [{ "host_port": 3000, "port": 3000 }, { "host_port": 8080, "port": 80 }],
        "host_ports": [5432], "timeout": 600.0, "memory": 2_u64 << 30, "cpus": 1.5, "processes": 100,
        "apply": true, "continue": true, "review_layer": "copy",
        "emulate": true, "disk": 1 << 30,
    });
    assert_eq!(policy.canonical_json()["sandbox"], expected);
}

#[test]
fn a_flag_replaces_a_value_and_adds_to_a_list_and_deny_still_wins() {
    let text = "sandbox = { workspace_mode = 'direct', env = ['A=1'], host_ports = [1] }
                network = { allow = ['a.test'], deny = ['c.test'] }";
    let flags = Flags {
        workspace_mode: Some("readonly".into()),
        env: list(&["A= x=y, z "]),
        host_ports: list(&["2,3"]),
        allow: list(&["b.test", "c.test"]),
        ..Flags::default()
    };
    let policy = load_with(text, &flags).unwrap();
    assert_eq!(policy.sandbox.workspace_mode, Some(WorkspaceMode::Readonly));
    assert_eq!(policy.sandbox.host_ports, [1, 2, 3]);
    let values: Vec<_> = policy.sandbox.env.iter().map(|env| env.value.as_deref()).collect();
    assert_eq!(values, [Some(" x=y, z ")]);
    assert!(!format!("{policy:?} {}", policy.canonical_json()).contains("x=y"));
    assert_allowed(&policy, "a.test");
    assert_allowed(&policy, "b.test");
    assert_refused(&policy, "c.test", "deny:c.test");
}

#[test]
fn paths_start_at_the_file_the_current_folder_or_home() {
    let text = "sandbox = { mounts = ['./data', '../up:rw', '~/m:/m:ro'], tools = ['~/bin/t'] }
                network.trust = ['ca.pem']";
    let flags =
        Flags { mounts: list(&["here"]), workspace: Some("~/w".into()), ..Flags::default() };
    let policy = load_with(text, &flags).unwrap();
    let mount = |source: &str, target: &str, writable| Mount {
        source: source.into(),
        target: target.into(),
        writable,
    };
    let expected = [
        mount("/project/data", "/project/data", false),
        mount("/project/../up", "/up", true),
        mount("/home/me/m", "/m", false),
        mount("/cwd/here", "/cwd/here", false),
    ];
    assert_eq!(policy.sandbox.mounts, expected);
    assert_eq!(policy.sandbox.tools, ["/home/me/bin/t"]);
    assert_eq!(policy.sandbox.workspace.unwrap(), Path::new("/home/me/w"));
    assert_eq!(policy.network.trust_files(), [Path::new("/project/ca.pem")]);

    let homeless = Draft::from_toml(text, Path::new("/p.toml")).unwrap();
    assert_fails(homeless.compile(&Groups::default()), "home folder is not known");
}

#[test]
fn a_bad_setting_names_its_cause() {
    for (line, cause) in [
        ("isolation = 'docker'", "one of auto, vm, namespace"),
        ("image = ' '", "blank"),
        ("home = '../x'", "not a path"),
        ("name = 7", "takes text in quotes, not a number"),
        ("mounts = [':/x']", "blank"),
        ("mounts = ['/a:b']", "DST is a full path"),
        ("mounts = ['/a:/b:wr']", "SRC[:DST][:rw]"),
        ("mounts = ['/a:/b/..']", "over the sandbox's root"),
        ("mounts = ['~root/x']", "only `~/`"),
        ("mounts = ['$HOME/x']", "not expanded"),
        ("env = ['=1']", "NAME=value"),
        ("publish = ['0.0.0.0:80:80']", "loopback"),
        ("publish = ['80:1', '80:2']", "published twice"),
        ("publish = [80]\nhost_ports = [80]", "cannot both"),
        ("host_ports = [0]", "1 to 65535"),
        ("memory = 512", "with a unit"),
        ("memory = '1,5GiB'", "with a unit"),
        ("cpus = nan", "from 0.01"),
        ("cpus = '1,5'", "point for decimals"),
        ("processes = 1.5", "whole number"),
        ("timeout = true", "not true or false"),
    ] {
        assert_fails(load(&format!("[sandbox]\n{line}")), cause);
    }
}

#[test]
fn durations_and_sizes_take_the_usual_units() {
    for (text, millis) in
        [("90", 90_000), ("250ms", 250), ("1h 30M", 5_400_000), ("1.5 days", 129_600_000)]
    {
        assert_eq!(parse_duration(text).unwrap(), Duration::from_millis(millis), "{text}");
    }
    for text in ["", "0", "-1s", "m", "1h30", "1 2", "1y", "1e99s", "99999999w", "1,5h"] {
        assert_fails(parse_duration(text), "a duration is");
    }
    for (text, bytes) in [("512MiB", 512 << 20), ("1.5 Gi", 3 << 29), ("2GB", 2_000_000_000)] {
        assert_eq!(
            load(&format!("sandbox.memory = '{text}'")).unwrap().sandbox.memory,
            Some(bytes)
        );
    }
}
