"""`kill -9` of `run`, `apply` and `secret rotate`, at random moments."""

import itertools
import json
import shutil
import signal
import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import pytest

from harness import DECOY, new_key, only_as, wait_until
from harness.aftermath import picture, watching
from harness.killer import Killer, repeating

BIND = "--secret=KEY@site.test"
# Each step makes, edits and removes a file, swaps a file with a folder, and then says so.
EDITS = """
    for n in $(seq {steps}); do
        echo made $n > made-$n; echo more >> kept/$n; rm gone/$n swapped/$n; mkdir swapped/$n
        echo step $n
    done
"""
TRAFFIC = (
    "curl -sZ --parallel-max 4 --oauth2-bearer $KEY -o /dev/null 'https://site.test/{}/[1-{}]'"
)


class Trial:
    """One state folder, which every kill leaves for the next."""

    def __init__(self, stockade, origin, aftermath, killer: Killer, steps: int):
        self.stockade, self.origin, self.aftermath = stockade, origin, aftermath
        self.killer, self.steps = killer, steps
        self.edits = EDITS.format(steps=steps)
        self.numbers = itertools.count()
        self.requests = 0
        # The values that the vault may hold.
        self.keys = {stockade.set_secret("KEY")}
        self.before = self.fresh_workspace()
        stockade.host("sh", "-ec", self.edits).ok()
        self.after = picture(stockade.workspace)

    def fresh_workspace(self) -> dict:
        for entry in self.stockade.workspace.iterdir():
            shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
        for folder, step in itertools.product(["kept", "gone", "swapped"], range(self.steps)):
            self.stockade.write(f"{folder}/{step + 1}", f"{folder} {step}\n" * 500)
        return picture(self.stockade.workspace)

    def launch(self, script: str):
        # A limit and a copy each add something that a kill can leave behind.
        number = next(self.numbers)
        flags = [[], ["--memory=1GiB"], ["--review-layer=copy"]][number % 3]
        return self.stockade.start(BIND, *flags, "--", "sh", "-c", script.replace("#", str(number)))

    def rotate(self) -> None:
        self.stockade.cli("secret", "rotate", "KEY", input=(key := new_key())).ok()
        self.keys = {key}

    # The phases. Each returns the process that it killed.

    def start_up(self):
        run = self.launch(f"echo up; {TRAFFIC.format('#', 999999)}")
        self.killer.during("start-up", run, lambda: run.expect("up"))
        return run

    def work(self):
        run = self.launch(f"{TRAFFIC.format('#', 999999)} & read _; {self.edits} wait")
        with repeating(self.rotate):
            wait_until(lambda: self.origin.requests, "a first request")
            run.send("\n")
            self.killer.under_load("work", run)
        return run

    def exit(self):
        run = self.launch(f"{TRAFFIC.format('#', 999999)} & {self.edits} echo done; read _")
        run.expect("done")
        run.send("\n")
        self.killer.during("exit", run)
        return run

    def apply(self):
        self.launch(self.edits).wait().ok()
        apply = self.stockade.host_start(self.stockade.binary, "apply")
        self.killer.during("apply", apply)
        now = picture(self.stockade.workspace)
        for path in {*now, *self.before, *self.after}:
            found, before, after = (state.get(path) for state in (now, self.before, self.after))
            is_draft, is_mid_swap = ".stockade-" in path, "swapped/" in path and found is None
            assert is_draft or is_mid_swap or found in (before, after), path
        self.stockade.cli("apply")
        self.check_changes(self.steps)
        return apply

    def rotation(self):
        rotate = self.stockade.host_start(self.stockade.binary, "secret", "rotate", "KEY")
        rotate.send(key := new_key())
        rotate.process.stdin.close()
        rotate.process.stdin = None
        self.killer.during("rotation", rotate)
        self.keys = {key} if rotate.process.returncode == 0 else {key, *self.keys}
        return rotate

    # The checks.

    def check_changes(self, steps_done: int) -> None:
        """Steps that were reported have arrived. Of a later one, each write is whole or absent."""
        now = picture(self.stockade.workspace)
        for path in {*now, *self.before, *self.after}:
            found, before, after = (state.get(path) for state in (now, self.before, self.after))
            step = path.replace("-", "/").rpartition("/")[2]
            if step.isdigit() and int(step) > steps_done:
                between = (0o644, b"") if "made" in path else None if "swapped" in path else before
                assert found in (before, between, after), f"{path} is not whole"
            else:
                assert found == after, f"{path} is not whole"

    def check_vault(self) -> None:
        call = ["curl", "-sSf", "--oauth2-bearer", DECOY, f"https://site.test/{next(self.numbers)}"]
        self.stockade.run(BIND, "--", *call).ok()
        key = self.origin.requests[-1].headers["Authorization"].removeprefix("Bearer ")
        assert key in self.keys, "the vault holds another value"
        self.keys = {key}

    def round(self, phase) -> None:
        self.fresh_workspace()
        since = datetime.now(UTC).isoformat()

        victim = phase()

        self.aftermath.check_nothing_runs()
        self.aftermath.check_chains()
        if phase in (self.work, self.exit):
            assert picture(self.stockade.workspace) == self.before
            self.stockade.cli("apply")
            self.check_changes(victim.stdout.text.count("step"))
        self.check_vault()
        self.requests += self.aftermath.check_on_record(self.origin, since)
        self.aftermath.check_cleared(victim.pid)


@pytest.fixture
def trial(stockade, internet, soak):
    stockade.use_review()
    with watching(stockade) as aftermath:
        origin = internet.origin("site.test")
        yield Trial(stockade, origin, aftermath, Killer(soak.random), steps=soak.size(5, 60))


def test_kills_lose_nothing_and_leave_nothing(stockade, trial, soak):
    phases = [trial.start_up, trial.work, trial.exit, trial.apply, trial.rotation]
    # The short run shares the phases out between the accounts.
    for phase in soak.size(phases[:2] if stockade.is_root else phases[2:], phases):
        wanted = trial.killer.landed.total() + soak.size(1, 7)
        while trial.killer.landed.total() < wanted:
            trial.round(phase)

    states = [chain["state"] for chain in trial.aftermath.check_chains()]
    assert "crashed" in states or not stockade.is_root
    soak.report(
        f"run, as {stockade.account.name}: {trial.killer.describe()}; {trial.requests} requests, "
        f"all on record; {len(states)} chains verify, {states.count('crashed')} of them crashed"
    )


@only_as("user")
@pytest.mark.parametrize("command", ["discard", "run --continue --apply true"])
def test_the_draft_of_a_killed_apply_is_removed_whatever_comes_next(stockade, command):
    stockade.use_review()
    stockade.write("folder/file", "old")
    stockade.sh("echo new > folder/file").ok()
    (changes,) = stockade.state.glob("reviews/*/changes.json")
    draft = stockade.write(f"folder/{json.loads(changes.read_text())['drafter']}", "ne")

    stockade.cli(*command.split()).ok()

    assert not draft.exists()


@only_as("root")
def test_each_check_can_fail(stockade, trial, machine):
    aftermath, since = trial.aftermath, datetime.now(UTC).isoformat()

    def fails(complaint: str):
        return pytest.raises(AssertionError, match=complaint)

    run = stockade.start("--", "sh", "-c", "echo up; read _")
    run.expect("up")
    with fails("every process to end"):
        aftermath.check_nothing_runs(patience=0)
    run.signal(signal.SIGKILL)
    run.wait()
    aftermath.check_nothing_runs()
    with machine.small_disk(stockade.mkdir(stockade.folder / "left"), "1m"), fails("left mounted"):
        aftermath.check_nothing_runs()
    with fails("not cleared"):
        aftermath.check_cleared(run.pid)

    trial.check_changes(trial.steps)
    stockade.write("kept/1", "cut short")
    with fails("kept/1 is not whole"):
        trial.check_changes(0)

    trial.keys = {new_key()}
    with fails("another value"):
        trial.check_vault()

    with closing(sqlite3.connect(stockade.state / "audit.db")) as database, database:
        database.execute("DELETE FROM events WHERE kind = 'http'")
    with fails("not on record"):
        aftermath.check_on_record(trial.origin, since)
    with fails("does not verify"):
        aftermath.check_chains()
