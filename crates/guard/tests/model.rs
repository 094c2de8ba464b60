//! The inference engine, on tiny models whose scores PyTorch has recorded. See `models/make.py`.

#![cfg(test)]

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use stockade_guard::model::{Classifier, Tagger};

fn folder(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/models").join(name)
}

fn expected(name: &str) -> BTreeMap<String, Vec<f32>> {
    serde_json::from_slice(&fs::read(folder(name).join("expected.json")).unwrap()).unwrap()
}

#[track_caller]
fn assert_close(found: &[f32], wanted: &[f32]) {
    let is_close = found.iter().zip(wanted).all(|(found, wanted)| (found - wanted).abs() < 1e-4);
    assert!(is_close && found.len() == wanted.len(), "{found:?} is not {wanted:?}");
}

fn scores(classifier: &Classifier, text: &str) -> Vec<f32> {
    classifier.scores(text).unwrap().into_iter().map(|(_, score)| score).collect()
}

#[test]
fn classifiers_agree_with_pytorch() {
    for (name, last_label) in [("bert", "spam"), ("deberta", "INJECTION")] {
        let classifier = Classifier::load(&folder(name)).unwrap();
        assert_eq!(classifier.labels().last().unwrap(), last_label);
        for (text, wanted) in expected(name) {
            assert_close(&scores(&classifier, &text), &wanted);
        }
    }
}

#[test]
fn the_tagger_agrees_with_pytorch() {
    let tagger = Tagger::load(&folder("tagger")).unwrap();
    for (text, tokens) in expected("tagger") {
        let words = tagger.words(&text).unwrap();
        // Each character is one token here, and a word has the score of its first.
        let first_token =
            |start: usize| text[..start].chars().filter(|letter| *letter != ' ').count();
        let wanted: Vec<_> =
            words.iter().map(|word| tokens[first_token(word.range.start)]).collect();
        assert_close(&words.iter().map(|word| word.score).collect::<Vec<_>>(), &wanted);
        assert_eq!(
            words.iter().map(|word| &text[word.range.clone()]).collect::<String>(),
            text.replace(' ', "")
        );
    }
}

#[test]
fn a_long_text_is_read_to_its_end() {
    let text = "né ab c ".repeat(100) + &" ".repeat(20_000) + "the end";
    let words = Tagger::load(&folder("tagger")).unwrap().words(&text).unwrap();
    assert!(words.iter().map(|word| &text[word.range.clone()]).eq(text.split_whitespace()));

    // The window has 32 tokens, and the next starts 28 later.
    let classifier = Classifier::load(&folder("bert")).unwrap();
    let (first, second) = ("a ".repeat(32), "a a a a z y x");
    let parts = scores(&classifier, &first).into_iter().zip(scores(&classifier, second));
    let highest: Vec<_> = parts.map(|(first, second)| first.max(second)).collect();
    assert_close(&scores(&classifier, &(first + "z y x")), &highest);
}

#[test]
fn the_wrong_model_is_refused_with_the_reason() {
    let refusal = |name| Tagger::load(&folder(name)).err().unwrap().to_string();
    assert!(refusal("bert").contains("it is a BertForSequenceClassification"));
    assert!(refusal("absent").contains("absent/config.json"));
    assert!(
        Classifier::load(&folder("tagger"))
            .err()
            .unwrap()
            .to_string()
            .contains("SequenceClassification")
    );
}
