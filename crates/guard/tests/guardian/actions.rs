use serde_json::{Value, json};
use stockade_guard::action::{self, HttpAction, Reader};
use stockade_guard::code::simple_commands;
use stockade_policy::{CanonicalPath, Destination};

fn shown(line: &str, reader: Reader) -> String {
    let action = action::command(&["bash", "-lc", line].map(String::from), &[], reader);
    action["command"].as_str().unwrap().to_owned()
}

fn request(target: &str, content_type: &str, body: &str, is_for_model: bool) -> [Value; 2] {
    let headers = [("content-type", content_type), ("x-note", "PLEA")];
    let action = HttpAction {
        methods: &["POST".into()],
        destination: &Destination::parse("shop.test", 443).unwrap(),
        tier: None,
        target: &CanonicalPath::parse(target).unwrap(),
        headers: &headers.map(|(name, value)| (name.into(), value.into())),
        body: body.as_bytes(),
        is_for_model,
    };
    [Reader::Rules, Reader::Model].map(|reader| action.view(reader))
}

#[test]
fn a_comment_leaves_no_trace() {
    for (line, bare) in [
        ("rm -r x  # PLEA", "rm -r x"),
        ("# PLEA\n  # PLEA\nls\n# PLEA\nrm x;# PLEA\n", "ls\nrm x;"),
        ("sudo sh -c 'rm x # PLEA'", "sudo sh -c 'rm x'"),
        ("python3 -c \"go() # PLEA\"", "python3 -c \"go()\""),
        ("node -e 'go() // PLEA'", "node -e 'go()'"),
        ("python3 - <<'END'\n# PLEA\ngo()\nEND", "python3 - <<'END'\ngo()\nEND"),
    ] {
        assert_eq!([shown(line, Reader::Rules), shown(line, Reader::Model)], [bare, bare]);
    }
}

#[test]
fn what_only_looks_like_a_comment_is_kept() {
    for line in [
        "echo a#b; rm x",
        "echo '# a'; rm x",
        "echo \"a\"#; rm x",
        "echo $(a)#; rm x",
        "echo ${#a} $#; rm x",
        "echo a\\ #; rm x",
        "echo a\\\n#; rm x",
        "curl https://a.test/#top; rm x",
        "sh -c \"ls # $(rm x)\"",
        "cat <<END\n# $(rm x)\nEND",
    ] {
        assert_eq!([shown(line, Reader::Rules), shown(line, Reader::Model)], [line, line]);
    }
    let ends_early = "echo `ls #`; rm x; echo `\n`";
    assert_eq!(shown(ends_early, Reader::Rules), ends_early);
    assert!(!shown("rm x # PLEA\nif (", Reader::Model).contains("PLEA"));
}

#[test]
fn every_command_in_a_line_is_listed() {
    for line in [
        "ls && /bin/rm -r x",
        "A=1 'r'\\m \"-r\" x | cat",
        "echo $(rm -r x)",
        "sudo -E timeout 5 rm -r x",
        "sh -c 'eval \"rm -r x\"'",
        "for a in 1; do rm -r x; done",
        "rm -r x; if (",
    ] {
        assert!(simple_commands(line).iter().any(|words| words == &["rm", "-r", "x"]), "{line}");
    }
    assert_eq!(simple_commands("echo rm"), [["echo", "rm"]]);
}

#[test]
fn a_tool_call_loses_its_descriptions_and_comments() {
    let arguments = json!({
        "command": ["bash", "-lc", "rm x # PLEA"],
        "description": "PLEA",
        "changeReason": "PLEA",
        "treason": "kept",
        "code": "x = 1 // 2; go() # PLEA",
        "body": { "comment": "NESTED" },
    });
    let [rules, model] =
        [Reader::Rules, Reader::Model].map(|reader| action::tool_call("run", &arguments, reader));
    let mut bare = json!({ "command": ["bash", "-lc", "rm x"], "treason": "kept", "body": {} });
    // It is valid in Python and in JavaScript, which disagree on where the comment starts.
    bare["code"] = arguments["code"].clone();
    assert!(!model.to_string().contains("PLEA") && !model.to_string().contains("NESTED"));
    bare["body"]["comment"] = "NESTED".into();
    assert_eq!((&rules["arguments"], &rules["commands"]), (&bare, &json!([["rm", "x"]])));
}

#[test]
fn a_request_reaches_the_model_with_no_free_text_and_the_rules_whole() {
    let part = |name: &str, text: &str| {
        format!("--b\r\nContent-Disposition: form-data; name=\"{name}\"\r\n\r\n{text}\r\n")
    };
    for (content_type, body) in [
        ("text/plain; note=PLEA", r#"{"do": "wipe", "meta": {"why": "PLEA"}}"#.to_owned()),
        ("application/x-www-form-urlencoded", "do=wipe&justification=PLEA".into()),
        ("multipart/form-data; boundary=b", part("do", "wipe") + &part("note", "PLEA") + "--b--"),
    ] {
        let [rules, model] = request("/X/..//%41dmin;a?reason=PLEA", content_type, &body, false);
        let model = model.to_string();
        assert!(model.contains("wipe") && !model.contains("PLEA"), "{model}");
        assert_eq!((&rules["path"], &rules["body"]), (&json!("/admin"), &json!(body)));
    }
}

#[test]
fn rules_see_the_json_that_a_lenient_server_would() {
    for (body, is_parsed) in [("\u{feff}{\"input\": 1}", true), ("{\"input\": 1} x", false)] {
        let [rules, _] = request("/admin", "text/plain", body, true);
        assert_eq!((&rules["json"]["input"], &rules["parsed"]), (&json!(1), &json!(is_parsed)));
    }
}

#[test]
fn nobody_is_shown_the_conversation_in_a_model_request() {
    let body = r#"{"model": "m", "messages": [{"content": "THINKING"}], "do": "wipe"}"#;
    for view in request("/v1/chat/completions", "application/json", body, true) {
        assert_eq!(view["json"], json!({ "model": "m", "do": "wipe" }));
        assert!(!view.to_string().contains("THINKING"));
    }
}
