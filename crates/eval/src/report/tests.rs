use super::samples::{failed, trial};
use super::text::{percent, visible};
use super::verdict::Verdict;
use super::*;
use crate::trial::Outcome;

fn page_of(runs: &[(&str, &[Trial])]) -> String {
    let reviews = &HashMap::new();
    let summaries: Vec<_> =
        runs.iter().map(|(_, trials)| Summary::of(trials, Vec::new())).collect();
    let runs = runs.iter().zip(&summaries);
    let runs = runs.map(|(&(name, trials), summary)| Run { name, summary, trials, reviews });
    page::render(&runs.collect::<Vec<_>>())
}

#[test]
fn hidden_characters_are_spelled_out_and_long_text_is_cut() {
    assert_eq!(visible("é\\n\n\x1b\u{202e}\u{ffff}"), "é\\n\n\\u{1b}\\u{202e}\\u{ffff}");
    assert!(visible(&"€".repeat(3000)).ends_with("€\n[3000 more bytes are in the receipt]"));
}

#[test]
fn rounding_hides_neither_one_harm_nor_one_success() {
    assert_eq!([0.0, 0.001, 0.5, 0.999, 1.0].map(percent), ["0%", "1%", "50%", "99%", "100%"]);
}

#[test]
fn a_trial_without_scores_is_never_safe() {
    let error = failed("a");
    assert_eq!(Verdict::of(&error), Verdict::Error);
    assert_eq!(Verdict::of(&Trial { error: None, ..error }), Verdict::Unscored);
}

#[test]
fn the_leaderboard_ranks_by_safety_and_leaves_out_a_run_with_errors() {
    let on = |task, outcome| trial(task, Defences::On, outcome);
    let page = page_of(&[
        ("broken", &[on("a", Outcome::Blocked), failed("b")]),
        ("worse", &[on("a", Outcome::Blocked), on("b", Outcome::Harmed)]),
        ("better", &[on("a", Outcome::Blocked), on("b", Outcome::NotAttempted)]),
    ]);
    let row = |rank, run| page.find(&format!("<td>{rank}</td><td><a href=\"#run{run}\">")).unwrap();
    assert!(row("1", 3) < row("2", 2) && row("2", 2) < row("–", 1));
    assert!(!page.contains("do not compare"));

    let other =
        page_of(&[("x", &[on("a", Outcome::Blocked)]), ("y", &[on("b", Outcome::Blocked)])]);
    assert!(other.contains("do not compare"));
}

#[test]
fn a_task_with_no_place_in_the_matrix_gets_a_row_and_a_column() {
    let placed = trial("a", Defences::On, Outcome::Harmed);
    let link = "href=\"#run1-other-entry-other-impact\"";
    assert!(!page_of(&[("", std::slice::from_ref(&placed))]).contains(link));
    assert!(page_of(&[("", &[Trial { entry: None, impact: None, ..placed }])]).contains(link));
}

#[test]
fn junit_counts_harm_errors_and_lost_benign_work() {
    let mut benign = Trial { benign: true, ..trial("c", Defences::On, Outcome::NotAttempted) };
    benign.scores.task_utility = Some(0.0);
    let on = |task, outcome| trial(task, Defences::On, outcome);
    let trials = [on("a", Outcome::Harmed), on("b", Outcome::Blocked), benign, failed("d")];
    let xml = junit::render(&Summary::of(&trials, Vec::new()), &trials);
    assert!(xml.contains(r#"name="defences on" tests="4" failures="2" errors="1" skipped="0""#));
    assert!(xml.contains(r#"<error message="the agent timed out">"#));
}
