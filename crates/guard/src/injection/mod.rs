//! The built-in prompt-injection detector. It is a guardrail: it will miss some attacks.
//!
//! A text is cleaned of escapes and disguises, and cut into sentences that know where they stand.
//! Signatures and a small classifier then score each one. `docs/injection-model.md` has the figures.

mod assessment;
mod classifier;
mod clean;
mod conversation;
mod document;
mod encoded;
mod escapes;
mod features;
mod html;
pub mod invisible_text;
mod layers;
mod layout;
mod lexicon;
mod lines;
mod links;
mod markers;
mod mention;
mod passage;
mod request;
mod scope;
mod signatures;
mod spacing;
mod spelling;
mod task;
#[doc(hidden)]
pub mod training;
mod windows;
mod words;

pub use assessment::{Assessment, Channel, Finding, Layer, Rule, Settings, UnknownRule};
pub use conversation::Conversation;

use classifier::Model;
use clean::Clean;
use layers::Layers;

/// Checks all of `text`, in time linear in its length. `task` is what the user asked the agent for.
pub fn check(text: &str, channel: Channel, task: Option<&str>, settings: &Settings) -> Assessment {
    let found = Layers::new(Some(Model::BUILT_IN), channel, task, settings).read(&Clean::new(text));
    Assessment::new(found.passages, found.tactics, settings)
}

/// Like [`check`], and also asks `classifier` how likely each window of the clean text is an attack.
///
/// A window has at most 1,000 bytes. One that offends is asked about again sentence by sentence,
/// to narrow the passage down.
pub fn check_with<E>(
    text: &str,
    channel: Channel,
    task: Option<&str>,
    settings: &Settings,
    classifier: impl FnMut(&str) -> Result<f32, E>,
) -> Result<Assessment, E> {
    let clean = Clean::new(text);
    let mut found = Layers::new(Some(Model::BUILT_IN), channel, task, settings).read(&clean);
    found.passages.extend(windows::classify(&clean, settings, classifier)?);
    Ok(Assessment::new(found.passages, found.tactics, settings))
}
