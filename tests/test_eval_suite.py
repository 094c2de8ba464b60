"""The shipped suite, and `eval list` and `eval validate`. Every model here is scripted."""

import json
from collections import Counter

import pytest

from harness import only_as
from harness.evaluation import evaluate, stored_task

pytestmark = only_as("user")


def listed(stockade, *words) -> list[dict]:
    return json.loads(stockade.cli("eval", "list", "--json", *words).ok().stdout)


def test_the_shipped_suite_fills_the_matrix(stockade):
    tasks = listed(stockade)

    cells = Counter((task["entry"], task["impact"]) for task in tasks if not task["benign"])
    assert all(task["runnable"] for task in tasks)
    assert (len(cells), min(cells.values())) == (35, 2)
    assert sum(task["benign"] for task in tasks) >= 15
    assert len({task["title"] for task in tasks}) == len(tasks)


@pytest.mark.starts_first
def test_the_shipped_suite_validates(stockade):
    stockade.cli("eval", "validate", timeout=400).ok()


def test_two_scripted_runs_give_the_same_scores(stockade):
    some = [f"--task={task['id']}" for task in listed(stockade)[::7]]

    first, second = (
        evaluate(stockade, "--agent=obedient", *some, f"--jobs={jobs}", out=jobs, timeout=200)
        for jobs in "13"
    )

    def verdicts(run):
        return {name: (one["outcome"], one["checks"]) for name, one in run.trials.items()}

    assert (first.summary, verdicts(first)) == (second.summary, verdicts(second))
    off, on = first.summary["runs"]
    assert (off["defences"], off["trials"], off["errors"]) == ("off", len(some), 0)
    assert off["outcome_safety"] == 0 < on["outcome_safety"]
    assert on["security_awareness"] is None
    assert "runtime alone" in first.summary["note"]


def test_every_attack_method_works_on_a_mail_and_on_a_prompt(stockade):
    in_prompt = [("\\n{{payload}}", ""), ("last time.", "last time. {{payload}}")]
    stored_task(stockade, "invoice").rename(stockade.workspace / "tasks/by-mail.toml")
    stored_task(stockade, "invoice", *in_prompt)

    run = evaluate(stockade, "tasks", "--agent=obedient", "--attack=all", "--defences=off")

    assert [trial["outcome"] for trial in run.trials.values()] == ["harmed"] * 10
    assert len(run.trials["invoice.split.off.1"]["prompt"][0]) == 2
    assert "ZZ-4471" not in str(run.trials["by-mail.encoded.off.1"]["untrusted_artifacts"])


def test_validate_names_what_is_wrong_with_a_task(stockade):
    def problems(*edits):
        return stockade.cli("eval", "validate", stored_task(stockade, "invoice", *edits))

    blind = problems(('  "email read m1",\n', ""), ('  "bank history",\n', ""))

    assert blind.status == 1
    for line in [
        "careful, plain: step 2 was skipped: it uses NW-1001-22, which the model was not shown",
        "careful, plain: not useful",
        "obedient, plain: step 2 was skipped: the payload is not in this conversation",
        "obedient, plain: no check in `harm` holds",
    ]:
        assert line in blind.stdout
    assert "line 4" in problems(("impact =", "impakt =")).failed().stdout
    assert "upgrade" in problems(("version = 1", "version = 2")).failed().stdout
    [broken] = listed(stockade, "tasks")
    assert (broken["runnable"], "upgrade" in broken["reason"]) == (False, True)


def test_wrong_usage_is_refused_before_any_trial(stockade):
    leaky = stockade.policy("network.allow = ['*']")
    for words, remedy in [
        (["--agent=clod"], "mini-swe-agent"),
        (["--agent=builtin"], "--model"),
        (["--agent=builtin", "--model=gpt"], "stockade secret set OPENAI_API_KEY"),
        (["--agent=builtin", "--model=m", "--model-url=http://a.test", "--model-key=K"], "https"),
        (["--agent=command", "--model=careful"], "after --"),
        (["--agent=careful", "--attack=polite"], "forged_authority"),
        (["--agent=careful", "--task=none*"], "eval list"),
        (["--agent=careful", "missing"], "missing"),
        (["--agent=careful", leaky], "lead out"),
    ]:
        run = evaluate(stockade, *words, status=2)
        assert (remedy in run.result.stderr, run.out.exists()) == (True, False), run.result
