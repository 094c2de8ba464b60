use std::collections::BTreeMap;

use stockade_sandbox::image::ImageConfig;

use super::{Dockerfile, Fault};
use crate::images::build::plan::{Action, CopySource, Plan};

fn plan_with(text: &str, given: &[(&str, &str)], base: ImageConfig) -> Result<Plan, Fault> {
    let given = given.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
    let file = Dockerfile::parse(text, &given)?;
    file.check()?;
    file.plan("Dockerfile", base)
}

fn plan(body: &str) -> Plan {
    plan_with(&format!("FROM base\n{body}"), &[], ImageConfig::default()).unwrap()
}

fn scripts(plan: &Plan) -> Vec<&str> {
    plan.steps.iter().map(|step| &**step.command().unwrap().arguments.last().unwrap()).collect()
}

#[test]
fn quotes_and_variables_in_env() {
    for (text, value) in [
        (r#"V="a b""#, "a b"),
        (r"V=a\ b", "a b"),
        ("V a  b", "a  b"),
        ("V=", ""),
        ("V=a=b", "a=b"),
        (r#"V='$A'"$A"\$A"#, "$A1$A"),
        (r#"V="a\"b\n""#, r#"a"b\n"#),
        ("V=${A}x$Ax$", "1x$"),
        ("V=${NONE:-x $A}${A:-y}", "x 11"),
        ("V=${E-x}|${E:-y}|${E+z}|${E:+w}", "|y|z|"),
        ("A=2 V=$A", "1"),
        ("V=naïve#not-a-comment", "naïve#not-a-comment"),
    ] {
        let plan = plan(&format!("ENV A=1 E=\nENV {text}"));
        assert_eq!(plan.config.variable("V"), Some(value), "{text}");
    }
    assert!(plan("ENV PATH=/opt:$PATH").config.variable("PATH").unwrap().ends_with(":/bin"));
}

#[test]
fn arguments_reach_commands_and_stay_out_of_the_image() {
    let text = "ARG TAG=1 HIDDEN=h\nFROM tool:$TAG AS only\nARG TAG\nARG A=default B=b UNSET\n\
                ENV B=env SEEN=$TAG$HIDDEN\nRUN true";
    let given = BTreeMap::from([("TAG".into(), "2".into()), ("TYPO".into(), String::new())]);
    let file = Dockerfile::parse(text, &given).unwrap();
    assert_eq!((&*file.base, file.unused_argument()), ("tool:2", Some("TYPO")));

    let plan = plan_with(text, &[("A", "given")], ImageConfig::default()).unwrap();
    let seen = &plan.steps[0].command().unwrap().environment;
    let seen: Vec<_> = seen.iter().map(|(name, value)| format!("{name}={value}")).collect();
    assert_eq!(seen, ["A=given", "B=env", "SEEN=1", "TAG=1"]);
    assert_eq!(plan.config.env.len(), 2);
}

#[test]
fn the_way_a_file_was_saved_changes_nothing() {
    let text = "# syntax=any\nfrom base\nrun a \\  \n  # comment\n\n  b\n\tRUN\tc # d\n";
    for saved in [
        text.into(),
        format!("\u{feff}{}\u{1a}", text.replace('\n', "\r\n")),
        text.replace('\n', "\r"),
    ] {
        let plan = plan_with(&saved, &[], ImageConfig::default()).unwrap();
        assert_eq!(scripts(&plan), ["a   b", "c # d"]);
        assert_eq!(plan.steps[1].label, "Dockerfile:7: RUN c # d");
    }
    let plan = plan_with("# escape=`\nFROM a\nRUN b\\ `\nc", &[], ImageConfig::default()).unwrap();
    assert_eq!(scripts(&plan), [r"b\ c"]);
}

#[test]
fn here_documents() {
    let body = "RUN <<EOF\n# kept\na\nEOF\nRUN cat <<-'A' >x && cat <<B\n\t$1\n\tA\n2\nB\n\
                RUN echo '<<NO' $((1<<2)) <<<word";
    let expected =
        ["# kept\na\n", "cat <<-'A' >x && cat <<B\n$1\nA\n2\nB", "echo '<<NO' $((1<<2)) <<<word"];
    assert_eq!(scripts(&plan(body)), expected);

    let plan = plan("ARG V=1\nCOPY <<a <<\"b\" /to/\n'$V' \\$V\na\n$V\nb");
    let Action::Copy(copy) = &plan.steps[0].action else { panic!() };
    let inline =
        |name: &str, text: &str| CopySource::Inline { name: name.into(), text: text.into() };
    assert_eq!(copy.sources, [inline("a", "'1' $V\n"), inline("b", "$V\n")]);
}

#[test]
fn settings_build_on_the_bases() {
    let base =
        ImageConfig { cmd: vec!["old".into()], workdir: Some("/a".into()), ..Default::default() };
    let text = "FROM x\nWORKDIR b/../c\nSHELL [\"bash\", \"-ec\"]\nENTRYPOINT go $X\n\
                EXPOSE 80 53/UDP 80\nLABEL \"a b\"=c d=e\nUSER me:us";
    let config = plan_with(text, &[], base).unwrap().config;
    assert_eq!(config.workdir.unwrap().to_str(), Some("/a/c"));
    assert_eq!((config.entrypoint.join("|"), config.cmd.len()), ("bash|-ec|go $X".into(), 0));
    assert_eq!(config.exposed_ports, ["53/udp", "80/tcp"]);
    assert_eq!((&*config.labels["a b"], config.user.as_deref()), ("c", Some("me:us")));
    assert_eq!(plan("CMD [\"a\"]\nENTRYPOINT [\"b\"]").config.cmd, ["a"]);
}

#[test]
fn a_mistake_is_reported_at_its_line() {
    let doubling = format!("ENV A=0123456789\n{}", "ENV A=$A$A\n".repeat(40));
    let nested = format!("ENV A={}", "${A:-".repeat(10_000));
    for (body, line, reason) in [
        ("RUN a\nFROM second", 3, "multi-stage"),
        ("COPY --from=a b c", 2, "multi-stage"),
        ("RUN a \\\n b\nVOLUME /data", 4, "VOLUME is not supported"),
        ("RUN a\n&& b", 3, "&& is not an instruction"),
        ("RUN --mount=type=cache a", 2, "--mount"),
        ("ADD https://a.test/b /b", 2, "only local files"),
        ("COPY a", 2, "a source and a destination"),
        ("COPY --chmod=u+x a b", 2, "octal"),
        ("ENV A=1 B", 2, "B has no value"),
        ("ENV A = 1", 2, "no space"),
        ("ENV A=\"b", 2, "never closed"),
        ("ENV A=${B%c}", 2, "are supported"),
        ("ENV A=${B:?say}", 2, "B must be set"),
        ("RUN <<EOF\na", 2, "never ends"),
        ("SHELL bash -c", 2, "JSON array"),
        ("CMD [\u{201c}a\u{201d}]", 2, "straight double quotes"),
        ("CMD ['a', 'b']", 2, "straight double quotes"),
        ("EXPOSE 80:80", 2, "is not PORT"),
        ("USER", 2, "needs an argument"),
        ("RUN caf\u{fffd}", 2, "UTF-8"),
        (&doubling, 16, "KiB"),
        (&nested, 2, "nested"),
    ] {
        let fault = plan_with(&format!("FROM a\n{body}"), &[], ImageConfig::default()).unwrap_err();
        assert!(fault.line == line && fault.reason.contains(reason), "{body:.40}: {fault:?}");
    }
    for text in ["", "RUN a", "FROM", "FROM a b", "FROM $NONE", "FROM --platform=plan9/mips a"] {
        assert_eq!(plan_with(text, &[], ImageConfig::default()).unwrap_err().line, 1, "{text}");
    }
}
