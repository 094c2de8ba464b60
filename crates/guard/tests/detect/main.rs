//! The detector, through its public interface. In a case, «guillemets» mark what must be found.

#![cfg(test)]

mod hostile;
mod keys;
mod passwords;
mod personal;
mod settings;

use stockade_guard::detect::{DataType, Detector, Settings};

fn detector(types: &[&str]) -> Detector {
    Detector::new(Settings { types: DataType::select(types).unwrap(), ..Settings::default() })
}

/// The text with each find marked. One of another type than `kind` gets its type's name too.
fn mark(detector: &Detector, text: &str, field: Option<&str>, kind: &str) -> String {
    let mut marked = text.to_owned();
    for span in detector.find(text, field).iter().rev() {
        marked.insert(span.end, '»');
        let other =
            if span.kind.name() == kind { String::new() } else { format!("{}:", span.kind) };
        marked.insert_str(span.start, &format!("«{other}"));
    }
    marked
}

/// With every type switched on, each case must come out as it is marked.
#[track_caller]
fn check(kind: &str, cases: &[impl AsRef<str>]) {
    let detector = detector(&["secrets", "pii"]);
    let wrong: Vec<_> = (cases.iter().map(AsRef::as_ref))
        .map(|case| (case, mark(&detector, &unmark(case), None, kind)))
        .filter(|(case, found)| case != found)
        .map(|(case, found)| format!("\nwanted {case:?}\n   got {found:?}"))
        .collect();
    assert!(wrong.is_empty(), "{}", wrong.concat());
}

fn unmark(case: &str) -> String {
    let plain = DataType::built_in()
        .fold(case.to_owned(), |text, kind| text.replace(&format!("«{kind}:"), ""));
    plain.replace(['«', '»'], "")
}

/// Seeded characters for fake keys, so that none is committed.
struct Random(u64);

impl Random {
    const LETTERS_AND_DIGITS: &str =
        "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";

    fn below(&mut self, limit: usize) -> usize {
        self.0 =
            self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as usize % limit
    }

    fn of(&mut self, alphabet: &str, length: usize) -> String {
        (0..length).map(|_| char::from(alphabet.as_bytes()[self.below(alphabet.len())])).collect()
    }

    fn token(&mut self, length: usize) -> String {
        self.of(Self::LETTERS_AND_DIGITS, length)
    }
}
