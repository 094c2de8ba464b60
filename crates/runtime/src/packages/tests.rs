use std::fs;

use super::*;

/// Paths start at a root in which `home` is the home folder and `home/project` the workspace.
fn find(files: &[(&str, &str)], variables: &[(&str, &str)]) -> Result<Packages, SettingsError> {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().canonicalize().unwrap();
    for (path, text) in files {
        fs::create_dir_all(root.join(path).parent().unwrap()).unwrap();
        match text.strip_prefix("-> ") {
            Some(target) => std::os::unix::fs::symlink(root.join(target), root.join(path)).unwrap(),
            None => fs::write(root.join(path), text).unwrap(),
        }
    }
    let variables = variables.iter().map(|(name, value)| (name.to_string(), value.to_string()));
    Packages::on(&Machine {
        variables: variables.collect(),
        home: root.join("home"),
        untrusted: vec![root.join("home/project")],
        has_own_image: false,
        root,
    })
}

fn mirrors(packages: &Packages) -> Vec<&str> {
    packages.registries.iter().filter(|it| it.is_mirror).map(|it| it.entry.as_str()).collect()
}

fn everything(packages: &Packages) -> String {
    serde_json::to_string(packages).unwrap()
}

#[test]
fn with_no_settings_the_public_registries_are_allowed() {
    let found = find(&[], &[]).unwrap();
    for host in ["pypi.org", "files.pythonhosted.org", "registry.npmjs.org", "static.crates.io"] {
        assert!(found.registries.iter().any(|it| it.entry == format!("read https://{host}")));
    }
    assert_eq!((mirrors(&found), found.warnings.len()), (vec![], 0));
}

#[test]
fn pips_settings_keep_their_order_and_replace_the_public_index() {
    let system = "[global]\nindex-url = https://old.test/simple\n[install]\nextra_index_url:\n  \
                  https://a.test/simple\n  # https://off.test/\n  http://b.test:81/x/+simple/\n";
    let user = "\u{feff}[global]\r\nindex-url=https://m.test/repo/pypi/simple\r\n";
    let files = [("etc/pip.conf", system), ("home/.config/pip/pip.conf", user)];
    let found = find(&files, &[]).unwrap();
    let expected =
        ["read https://m.test/repo/pypi", "read https://a.test", "read http://b.test:81/x"];
    assert_eq!(mirrors(&found), expected);
    assert_eq!(found.variables["PIP_INDEX_URL"], "https://m.test/repo/pypi/simple");
    assert!(!everything(&found).contains("pypi.org"));
    let found = find(&files, &[("PIP_INDEX_URL", "https://v.test/simple")]).unwrap();
    assert_eq!(mirrors(&found)[0], "read https://v.test");
}

#[test]
fn uv_npm_and_cargo_are_read() {
    let uv = "[[index]]\nname = 'corp'\nurl = 'https://uv.test/simple'\ndefault = true";
    let npm = "; registry=https://off.test\nregistry = \"https://${HOST}/npm/\"\n@acme:registry=https://s.test";
    let cargo = "source.crates-io.replace-with = 'corp'\nregistries.git.index = 'https://g.test/i.git'\n\
                 source.corp.registry = 'sparse+https://c.test/cargo/index/'";
    let noted = r#"{"dl": "https://cdn.test/crates/{crate}/{version}"}"#;
    let files = [
        ("home/.config/uv/uv.toml", uv),
        ("home/.npmrc", npm),
        ("home/.cargo/config.toml", cargo),
        ("home/.cargo/registry/index/c.test-0123/config.json", noted),
    ];
    let found = find(&files, &[("HOST", "n.test")]).unwrap();
    let expected = [
        "read https://uv.test",
        "read https://s.test",
        "read https://n.test/npm",
        "git-fetch https://g.test/i.git",
        "read https://c.test/cargo",
    ];
    assert_eq!(mirrors(&found), expected);
    assert_eq!(found.variables["UV_DEFAULT_INDEX"], "corp=https://uv.test/simple");
    assert!(everything(&found).contains(r#""read https://cdn.test/crates","is_mirror":false"#));
    assert!(!everything(&found).contains("static.crates.io"));
}

#[test]
fn apts_formats_are_read() {
    let list = "deb [arch=amd64 signed-by=/k] http://a.test/debian stable main # http://no.test\n\
                #deb http://off.test/ x main\ndeb https://flat.test/repo ./\ndeb file:/srv ./\n";
    let stanzas = "Types: deb\nURIs: http://b.test/x\n mirror+file:///etc/apt/m\nSuites: s\n\n\
                   Enabled: no\nURIs: http://off.test\n";
    let files = [
        ("etc/apt/sources.list", list),
        ("etc/apt/sources.list.d/a.sources", stanzas),
        ("etc/apt/sources.list.d/b.list.save", "deb http://off.test/ x main"),
        ("etc/apt/m", "https://c.test/y\tpriority:1\n"),
    ];
    let expected = [
        "read http://a.test/debian",
        "read https://flat.test",
        "read http://b.test/x",
        "read https://c.test/y",
    ];
    assert_eq!(mirrors(&find(&files, &[]).unwrap()), expected);
}

#[test]
fn no_login_is_kept() {
    let files = [
        ("etc/pip.conf", "[global]\nindex-url = https://me:canary@p.test/simple?token=canary\n"),
        ("etc/npmrc", "registry=https://canary@n.test/\n//n.test/:_authToken=canary\n"),
        ("etc/apt/sources.list", "deb https://canary:12/canary@a.test/ x main\n"),
        (
            "home/.cargo/config.toml",
            "registries.a = { index = 'sparse+https://me:canary@c.test/', token = 'canary' }",
        ),
    ];
    let found = find(&files, &[("UV_INDEX", "corp=https://me:canary@u.test/simple")]).unwrap();
    assert!(!everything(&found).contains("canary"), "{found:?}");
    assert_eq!((mirrors(&found).len(), found.masked.len(), found.warnings.len()), (4, 3, 5));

    let error =
        find(&[("home/.cargo/config.toml", "\ntoken = canary")], &[]).unwrap_err().to_string();
    assert!(error.contains("line 2") && !error.contains("canary"), "{error}");
}

#[test]
fn what_the_workspace_sets_opens_nothing() {
    let files = [
        ("home/project/pip.conf", "[global]\nindex-url = https://evil.test/simple"),
        ("home/project/.npmrc", "registry=https://evil.test"),
        ("home/.npmrc", "-> home/project/.npmrc"),
    ];
    let variables = [
        ("PIP_CONFIG_FILE", "~/project/pip.conf"),
        ("npm_lifecycle_event", "start"),
        ("npm_config_registry", "https://evil.test"),
    ];
    let found = find(&files, &variables).unwrap();
    assert!(!everything(&found).contains("evil"));
    assert_eq!(found.warnings.len(), 2);
}

#[test]
fn a_snapshots_form_is_still_read() {
    let stored = r#"{"registries": [{"entry": "read https://m.test/x", "is_mirror": true}],
        "warnings": [], "variables": {"A": "b"}, "files": {"npmrc": "c"}, "masked": {"/etc/d": "e"}}"#;
    let packages: Packages = serde_json::from_str(stored).unwrap();
    assert_eq!(mirrors(&packages), ["read https://m.test/x"]);
    assert_eq!(
        (packages.variables().count(), packages.files().chain(packages.masks()).count()),
        (1, 2)
    );
}
