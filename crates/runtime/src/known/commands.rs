//! Takes secrets out of a command line before it goes on record.

use std::ops::Range;
use std::sync::Arc;

use stockade_guard::MIN_VALUE_BYTES;
use stockade_guard::detect::{DataType, Detector, Settings};
use stockade_guard::known::{KnownSecrets, MASK};

use super::worker::Worker;

const PATTERN_MASK: &str = "[REDACTED]";

pub(crate) struct CommandMask {
    pub(super) known: KnownSecrets,
    pub(super) worker: Option<Arc<Worker>>,
}

impl CommandMask {
    pub fn apply(&self, words: Vec<String>) -> Vec<String> {
        if words.iter().all(|word| word.len() < MIN_VALUE_BYTES) {
            return words;
        }
        if let Some(worker) = &self.worker {
            worker.start();
            worker.wait_for_head_start();
        }
        // One line, since a flag says what the next word is.
        let line = words.join(" ");
        let settings = Settings { types: DataType::SECRETS.into(), ..Settings::default() };
        let patterns = Detector::new(settings).find(&line, None);
        let known = self.known.snapshot().find(line.as_bytes());
        let mut finds: Vec<_> = known.into_iter().map(|found| (found.range, MASK)).collect();
        finds.extend(patterns.iter().map(|span| (span.range(), PATTERN_MASK)));
        finds.sort_by_key(|(range, _)| range.start);
        let mut start = 0;
        let mask = |word: &String| {
            let range = start..start + word.len();
            start = range.end + 1;
            masked(&line, range, &finds)
        };
        words.iter().map(mask).collect()
    }
}

/// `finds` are in order of their starts, and may overlap each other or the ends of `word`.
fn masked(line: &str, word: Range<usize>, finds: &[(Range<usize>, &str)]) -> String {
    let (mut shown, mut done) = (String::new(), word.start);
    for (range, mask) in finds.iter().take_while(|(range, _)| range.start < word.end) {
        if range.end > done {
            if range.start >= done || done == word.start {
                shown.extend([&line[done..range.start.max(done)], mask]);
            }
            done = range.end.min(word.end);
        }
    }
    shown + &line[done..word.end]
}
