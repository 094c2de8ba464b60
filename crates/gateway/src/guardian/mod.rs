//! Judges each proposed action: by Rego rules, and then by a model. It can only deny.

mod command;
mod evaluator;
pub mod memory;
mod model;

use std::sync::Arc;

pub use command::DeniedCommand;
use evaluator::Evaluator;
pub use evaluator::{check_rules, run_if_evaluator};
use model::Model;
use serde_json::{Value, json};
use stockade_guard::action::Reader;
use stockade_guard::rego::Gate;
use stockade_policy::{Bound, Destination, Policy};
use stockade_store::{Event, Kind, Verdict};
use tokio::runtime::Handle;

use crate::gateway::{Core, GatewayConfig, GatewayError};
use crate::record::At;
use crate::rejection::{Rejection, rule};

pub struct Guardian {
    rules: Option<Evaluator>,
    model: Option<Arc<Model>>,
    scope: Value,
    /// For callers that block.
    runtime: Option<Handle>,
}

/// One action, as each judge is to see it.
#[derive(Default)]
pub struct Case {
    pub rules: Vec<(Gate, Value)>,
    pub model: Option<Value>,
}

impl Guardian {
    pub fn new(config: &GatewayConfig) -> Result<Option<Arc<Self>>, GatewayError> {
        let Some(settings) = &config.policy.guardian else { return Ok(None) };
        let instructions = settings.instructions.as_deref();
        let model = settings.judge.as_ref().map(|judge| Model::new(config, judge, instructions));
        let rules = (!settings.rules.is_empty()).then(|| Evaluator::new(&settings.rules));
        Ok(Some(Arc::new(Self {
            rules: rules.transpose()?,
            model: model.transpose()?.map(Arc::new),
            scope: json!(config.policy.scope().map(|scope| scope.terms())),
            runtime: Handle::try_current().ok(),
        })))
    }

    pub fn asks(&self, gate: Gate) -> bool {
        self.rules.as_ref().is_some_and(|rules| rules.has(gate))
    }

    /// Whether anything here looks at requests and tool calls.
    pub fn judges_actions(&self) -> bool {
        self.asks(Gate::Action) || self.model.is_some()
    }

    /// Makes only the views that will be looked at.
    pub fn case(&self, view: impl Fn(Reader) -> Value) -> Case {
        let input = || json!({ "action": view(Reader::Rules), "scope": self.scope });
        Case {
            rules: Vec::from_iter(self.asks(Gate::Action).then(|| (Gate::Action, input()))),
            model: self.model.as_ref().map(|_| view(Reader::Model)),
        }
    }

    /// A denial is on record when this returns. `about` says what the action is.
    pub async fn judge(
        &self,
        core: &Arc<Core>,
        case: Case,
        about: &Event,
    ) -> Result<(), Rejection> {
        let Err((rejection, said)) = self.decide(core, case).await else { return Ok(()) };
        let Event { verdict, rule, mut detail, .. } = rejection.event(Kind::Guardian);
        detail.extend(about.detail.clone());
        let event = Event { verdict, rule, detail, ..about.clone() }.detail("model_said", said);
        // It is denied whether or not that can be recorded.
        let _ = core.recorder.record(event).await;
        Err(rejection)
    }

    pub fn narrow(&self, policy: &Policy) {
        self.model.iter().for_each(|model| model.client.narrow(policy));
    }

    pub fn stop(&self) {
        self.model.iter().for_each(|model| model.client.stop());
        self.rules.iter().for_each(Evaluator::stop);
    }

    /// The model's own reason is for the operator. An agent would only use it to reword.
    async fn decide(
        &self,
        core: &Arc<Core>,
        case: Case,
    ) -> Result<(), (Rejection, Option<String>)> {
        if let Some(rules) = self.rules.as_ref().filter(|_| !case.rules.is_empty()) {
            let reasons = rules.denials(case.rules).await;
            let reasons = reasons.map_err(|cause| (failure("its rules", &cause), None))?;
            if !reasons.is_empty() {
                return Err((denial(rule::GUARDIAN_RULE, &reasons.join("; ")), None));
            }
        }
        let Some((model, action)) = self.model.as_ref().zip(case.model) else { return Ok(()) };
        match model.denial(core, action).await {
            Ok(None) => Ok(()),
            Ok(said) => Err((denial(rule::GUARDIAN_MODEL, "its model finds it unsafe"), said)),
            Err(cause) => Err((failure("its model", &cause), None)),
        }
    }
}

impl Core {
    /// For every connection, before its first byte is read.
    pub async fn guard_connection(self: &Arc<Self>, to: &Destination) -> Result<(), Rejection> {
        let Some(guardian) = self.guardian_at(to).filter(|it| it.asks(Gate::DeclawNetwork)) else {
            return Ok(());
        };
        let input = json!({ "action": { "destination": to.host.to_string(), "port": to.port } });
        let case = Case { rules: vec![(Gate::DeclawNetwork, input)], model: None };
        guardian.judge(self, case, &proposal("connect").at(to)).await
    }

    /// For a connection whose bytes will pass unread, so that there is nothing else to judge.
    pub async fn guard_relay(self: &Arc<Self>, to: &Destination) -> Result<(), Rejection> {
        let Some(guardian) = self.guardian_at(to) else { return Ok(()) };
        let tier = self.control.policy().scope().and_then(|scope| scope.tier(to));
        let host = to.host.to_string();
        let action = json!({ "kind": "connect", "host": host, "port": to.port, "tier": tier });
        guardian.judge(self, guardian.case(|_| action.clone()), &proposal("connect").at(to)).await
    }

    fn guardian_at(&self, destination: &Destination) -> Option<&Arc<Guardian>> {
        let bound = Bound { destination, path: None, is_model: false };
        self.guardian.as_ref().filter(|_| self.control.policy().is_guarded(bound))
    }
}

/// The event for an action of this kind that passes.
pub fn proposal(kind: &str) -> Event {
    Event::new(Kind::Guardian, Verdict::Allow, rule::GUARDIAN).detail("action", kind)
}

fn denial(rule: &str, reason: &str) -> Rejection {
    Rejection::refused(rule, format!("the guardian denies this: {reason}"))
        .remedy("do something else; the same action gets the same answer")
}

fn failure(part: &str, cause: &str) -> Rejection {
    let reason = format!("the guardian denies this, as {part} gave no verdict: {cause}");
    Rejection::unavailable(rule::GUARDIAN_UNAVAILABLE, reason)
        .remedy("retry, or check [guardian] in the policy")
}
