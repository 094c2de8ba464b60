//! The crate's public behaviour, by topic. One binary keeps the build short.

#![allow(clippy::unwrap_used)]

mod addresses;
mod entries;
mod files;
mod methods;
mod names;
mod paths;
mod redaction;
mod scope;
mod screening;
mod secrets;
mod settings;

use std::path::Path;

use proptest::test_runner::{Config, RngSeed};
use stockade_policy::{Action, Draft, Flags, Groups, Policy, PolicyError, Question};

fn load(toml: &str) -> Result<Policy, PolicyError> {
    load_with(toml, &Flags::default())
}

fn load_with(toml: &str, flags: &Flags) -> Result<Policy, PolicyError> {
    let mut draft = Draft::from_toml(toml, Path::new("/project/stockade.toml"))?;
    draft.apply_flags(flags, Path::new("/cwd"))?;
    draft.expand_home(Path::new("/home/me"));
    draft.compile(&Groups::default())
}

fn network(allow: &[&str], deny: &[&str]) -> Policy {
    load(&format!("[network]\nallow = {allow:?}\ndeny = {deny:?}")).unwrap()
}

fn allowing(entry: &str) -> Result<Policy, PolicyError> {
    load_with("", &Flags { allow: vec![entry.into()], ..Flags::default() })
}

/// The rule that allows the target, or the one that refuses it.
fn verdict(policy: &Policy, target: &str) -> Result<String, String> {
    let answer = policy.explain(&Question::parse(target).unwrap());
    answer.map(|answer| answer.rule).map_err(|refusal| refusal.rule)
}

fn remedy(policy: &Policy, target: &str) -> Option<String> {
    policy.explain(&Question::parse(target).unwrap()).unwrap_err().remedy
}

#[track_caller]
fn assert_allowed(policy: &Policy, target: &str) {
    assert_eq!(verdict(policy, target).err(), None, "{target}");
}

#[track_caller]
fn assert_refused(policy: &Policy, target: &str, rule: &str) {
    assert_eq!(verdict(policy, target), Err(rule.into()), "{target}");
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(result: Result<T, PolicyError>, expected: &str) {
    let error = result.unwrap_err().to_string();
    assert!(error.contains(expected), "{expected:?} is not in: {error}");
}

fn seeded() -> Config {
    Config {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}
