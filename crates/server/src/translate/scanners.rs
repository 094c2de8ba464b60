//! The scanners of a SecurityPolicy. Declaw's read every request's body, so ours are told to.

use serde_json::{Value, json};
use stockade_guard::code::Language;

use super::content::action;
use super::fields::{CodeSecurity, InjectionDefense, InvisibleText, Security, Toxicity};
use super::network::domains;
use super::refused;
use crate::ApiError;

/// The defaults of two different classifiers, which are taken to mean the same.
const THEIR_THRESHOLD: f64 = 0.95;
const OUR_THRESHOLD: f64 = 0.5;
/// What one step of `sensitivity` or `injection_mode` moves the threshold by.
const STEP: f64 = 0.15;
/// A score must be above 0.
const LOWEST_THRESHOLD: f64 = 0.01;

/// Adds our tables to `document`. `judge` is the one that the operator offers.
pub fn add(
    security: &Security,
    judge: Option<&Value>,
    document: &mut Value,
) -> Result<(), ApiError> {
    if security.injection_defense.enabled {
        document["injection"] = injection(&security.injection_defense, judge)?;
    }
    if security.code_security.enabled {
        document["code_security"] = code(&security.code_security)?;
    }
    if security.toxicity.enabled {
        document["toxicity"] = toxicity(&security.toxicity)?;
    }
    if security.invisible_text.enabled {
        document["invisible_text"] = invisible(&security.invisible_text)?;
    }
    Ok(())
}

fn injection(given: &InjectionDefense, judge: Option<&Value>) -> Result<Value, ApiError> {
    const NAME: &str = "injection_defense";
    let mut table = table(NAME, given.action.as_deref(), &["log_only", "block"], &given.domains)?;
    table["threshold"] = injection_threshold(given)?.into();
    if !given.judge.policy.trim().is_empty() {
        table["task"] = given.judge.policy.clone().into();
    }
    if given.judge.enabled {
        table["judge"] = judge.cloned().ok_or_else(|| {
            let reason = "this server has no judge; turn it off, or have the operator pass \
                          --judge-url and --judge-model to `stockade serve`";
            refused("security.injection_defense.judge", reason)
        })?;
        table["judge"]["when"] = if given.judge.always { "always" } else { "uncertain" }.into();
    }
    Ok(table)
}

fn injection_threshold(given: &InjectionDefense) -> Result<f64, ApiError> {
    let theirs = score("injection_defense", given.threshold, THEIR_THRESHOLD)?;
    let ours = match theirs - THEIR_THRESHOLD {
        above if above > 0.0 => {
            OUR_THRESHOLD + above / (1.0 - THEIR_THRESHOLD) * (1.0 - OUR_THRESHOLD)
        }
        _ => theirs / THEIR_THRESHOLD * OUR_THRESHOLD,
    };
    let sensitivity = match &*given.sensitivity {
        "high" => -STEP,
        "" | "medium" => 0.0,
        "low" => STEP,
        _ => {
            return Err(refused(
                "security.injection_defense.sensitivity",
                "it is low, medium or high",
            ));
        }
    };
    let mode = match &*given.injection_mode {
        "strict" | "data-egress-sensitive" => -STEP,
        "" | "balanced" | "agentic-tool" => 0.0,
        "permissive" => STEP,
        _ => {
            let reason =
                "it is strict, balanced, permissive, agentic-tool or data-egress-sensitive";
            return Err(refused("security.injection_defense.injection_mode", reason));
        }
    };
    Ok((((ours + sensitivity + mode) * 100.0).round() / 100.0).clamp(LOWEST_THRESHOLD, 1.0))
}

fn code(given: &CodeSecurity) -> Result<Value, ApiError> {
    // A rule either matches or does not, so a finding reaches any threshold.
    score("code_security", given.threshold, 1.0)?;
    if let Some(name) = given.excluded_languages.iter().find(|it| Language::named(it).is_some()) {
        let reason = format!("{name} cannot be left out, since code is followed across languages");
        return Err(refused("security.code_security.excluded_languages", reason));
    }
    if given.detect_suspicious_imports {
        let reason = "code is judged by what it does, and never by an import alone";
        return Err(refused("security.code_security.detect_suspicious_imports", reason));
    }
    table("code_security", given.action.as_deref(), &["log_only", "block"], &given.domains)
}

fn toxicity(given: &Toxicity) -> Result<Value, ApiError> {
    let actions = ["block", "log_only"];
    let mut table = table("toxicity", given.action.as_deref(), &actions, &given.domains)?;
    table["threshold"] = score("toxicity", given.threshold, 0.9)?.max(LOWEST_THRESHOLD).into();
    Ok(table)
}

fn invisible(given: &InvisibleText) -> Result<Value, ApiError> {
    if given.detect_zero_width == Some(false) {
        let reason = "zero-width characters cannot be left out";
        return Err(refused("security.invisible_text.detect_zero_width", reason));
    }
    let actions = ["strip", "block", "log_only"];
    table("invisible_text", given.action.as_deref(), &actions, &given.domains)
}

fn table(
    name: &str,
    given: Option<&str>,
    actions: &[&'static str],
    hosts: &[String],
) -> Result<Value, ApiError> {
    let mut table = json!({ "action": action(name, given, actions)?, "all_requests": true });
    if !hosts.is_empty() {
        table["only_hosts"] = domains(name, hosts)?.into();
    }
    Ok(table)
}

fn score(table: &str, given: Option<f64>, default: f64) -> Result<f64, ApiError> {
    let score = Some(given.unwrap_or(default)).filter(|score| (0.0..=1.0).contains(score));
    score.ok_or_else(|| refused(format!("security.{table}.threshold"), "it is from 0 to 1"))
}
