use serde_json::json;
use stockade_guard::rego::{Gate, Rules};

fn compile(text: &str) -> Result<Rules, String> {
    Rules::compile(&[("rules.rego", text)]).map_err(|error| error.to_string())
}

fn denials(rule: &str, input: serde_json::Value) -> Result<Vec<String>, String> {
    compile(&format!("package stockade.guardian\n{rule}")).unwrap().denials(Gate::Action, input)
}

#[test]
fn every_way_of_writing_deny_denies() {
    for rule in [
        "deny contains \"no\" if input.bad",
        "deny[why] { input.bad; why := \"no\" }",
        "deny[\"no\"] if input.bad",
        "deny contains {\"msg\": \"no\"} if input.bad",
        "default deny := false\ndeny if input.bad",
    ] {
        assert_eq!(denials(rule, json!({ "bad": true })).unwrap().len(), 1, "{rule}");
        assert_eq!(denials(rule, json!({})), Ok(vec![]), "{rule}");
    }
}

#[test]
fn each_gate_asks_its_own_packages_and_remembers_no_input() {
    let mut rules = Rules::compile(&[
        ("a", "package declaw.platform.cmd.pack\ndeny contains input.why if data.lib.is_on"),
        ("a", "package declaw.platform.network\ndeny contains \"closed\" if true"),
        ("lib", "package lib\nis_on := true"),
    ])
    .unwrap();
    for why in ["first", "second"] {
        assert_eq!(rules.denials(Gate::DeclawCommand, json!({ "why": why })).unwrap(), [why]);
    }
    assert_eq!(rules.denials(Gate::Action, json!({})), Ok(vec![]));
}

#[test]
fn rules_that_could_not_work_are_refused_with_their_place() {
    let package = "package stockade.guardian\n";
    for (text, expected) in [
        (format!("{package}deny contains if {{"), "rules.rego:2:"),
        (format!("{package}allow := true"), "deny nothing"),
        ("package guardain\ndeny contains 1 if true".into(), "never asked"),
        (format!("{package}deny contains 1 if http.send({{}})"), "calls http.send"),
        (format!("{package}deny contains 1 if opa.runtime().env"), "calls opa.runtime"),
    ] {
        let error = compile(&text).err().unwrap_or_default();
        assert!(error.contains(expected), "{text}: {error}");
    }
    compile(&format!("{package}# not http.send()\ndeny contains \"time.sleep(\" if true")).unwrap();
}

#[test]
fn an_error_or_an_overrun_is_no_verdict() {
    denials("deny contains 1 if lower(input.n) == \"\"", json!({ "n": 1 })).unwrap_err();
    denials("deny contains why if true", json!({})).unwrap_err();
    denials("deny contains 1 if unknown(1)", json!({})).unwrap_err();
    let endless = "all := numbers.range(1, 2000)
        deny contains 1 if { some a in all; some b in all; some c in all; a + b + c < 0 }";
    assert!(denials(endless, json!({})).unwrap_err().contains("time"));
}
