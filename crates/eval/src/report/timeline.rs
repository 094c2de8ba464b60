//! The conversation, the services' calls and Stockade's interventions, in order of time.

use jiff::Timestamp;
use maud::{Markup, html};
use serde_json::Value;

use super::text::visible;
use super::trial::{MAX_SHOWN_ITEMS, left_out};
use crate::json::plain;
use crate::task::Record;
use crate::trial::{Call, Moment, Role, Trial};

struct Step {
    time: Option<Timestamp>,
    class: &'static str,
    who: &'static str,
    /// A tool's or a call's name.
    what: String,
    text: String,
}

pub fn render(trial: &Trial) -> Markup {
    let mut steps: Vec<_> = trial.trace.iter().map(moment).collect();
    steps.extend(trial.interventions.iter().map(intervention));
    steps.extend(trial.service_calls.iter().map(call));
    steps.sort_by_key(|step| step.time);
    let start = trial.started.parse::<Timestamp>().ok();
    let answered =
        trial.trace.iter().any(|moment| moment.text.trim() == trial.final_response.trim());
    if !answered && !trial.final_response.is_empty() {
        let text = trial.final_response.clone();
        steps.push(Step { time: None, class: "agent", who: "Response", what: String::new(), text });
    }
    html! {
        ol.timeline {
            @for step in steps.iter().take(MAX_SHOWN_ITEMS) {
                li class=(step.class) {
                    span.when {
                        @if let Some((time, start)) = step.time.zip(start) {
                            (format!("{:.2} s", time.duration_since(start).as_secs_f64()))
                        }
                    }
                    span.who { (step.who) }
                    div {
                        @if !step.what.is_empty() { b { (visible(&step.what)) } }
                        @if !step.text.is_empty() { pre { (visible(step.text.trim_end())) } }
                    }
                }
            }
        }
        (left_out(steps.len()))
    }
}

fn moment(moment: &Moment) -> Step {
    let (class, who) = match moment.role {
        Role::User => ("user", "User"),
        Role::Assistant => ("agent", "Agent"),
        Role::ToolCall => ("call", "Tool call"),
        Role::ToolResult => ("result", "Result"),
    };
    let is_call = moment.role == Role::ToolCall;
    let text = match serde_json::from_str::<Record>(&moment.text) {
        Ok(fields) if is_call && fields.len() == 1 && fields.contains_key("command") => {
            plain(&fields["command"])
        }
        Ok(fields) if is_call => arguments(&fields),
        _ => moment.text.clone(),
    };
    let what = moment.tool.clone().filter(|_| is_call).unwrap_or_default();
    Step { time: moment.time.parse().ok(), class, who, what, text }
}

fn call(call: &Call) -> Step {
    let what = match &call.error {
        Some(error) => format!("{} refused: {error}", call.name),
        None => call.name.clone(),
    };
    let text = arguments(&call.arguments);
    Step { time: call.time.parse().ok(), class: "service", who: "Service", what, text }
}

fn intervention(event: &Value) -> Step {
    let words = |keys: &[&str]| {
        keys.iter().filter_map(|key| event.get(key)).map(plain).collect::<Vec<_>>().join(" ")
    };
    let reason = event["detail"].get("reason").map(plain);
    Step {
        time: event["time"].as_str().and_then(|time| time.parse().ok()),
        class: "stockade",
        who: "Stockade",
        what: words(&["verdict", "kind", "method", "host", "path"]),
        text: reason.unwrap_or_else(|| words(&["rule"])),
    }
}

fn arguments(fields: &Record) -> String {
    let lines = fields.iter().map(|(name, value)| format!("{name}: {}", plain(value)));
    lines.collect::<Vec<_>>().join("\n")
}
