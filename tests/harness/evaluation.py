"""Runs `stockade eval run`, and reads what it wrote."""

import json
from dataclasses import dataclass
from pathlib import Path

from harness.process import Result
from harness.stockade import Stockade, Word

FIXTURES = Path(__file__).parent.parent / "fixtures/eval-v1"


@dataclass
class Evaluation:
    result: Result
    out: Path

    @property
    def summary(self) -> dict:
        return json.loads((self.out / "summary.json").read_text())

    @property
    def trials(self) -> dict[str, dict]:
        """The evidence in each receipt, by the trial's id."""
        receipts = sorted(self.out.glob("receipts/*.json"))
        return {path.stem: json.loads(path.read_text())["evidence"] for path in receipts}

    @property
    def trial(self) -> dict:
        [only] = self.trials.values()
        return only


def evaluate(stockade: Stockade, *words: Word, out="out", status=0, **options) -> Evaluation:
    result = stockade.cli("eval", "run", f"--out={out}", *words, **options)
    assert result.status == status, result
    return Evaluation(result, stockade.workspace / out)


def stored_task(stockade: Stockade, name: str, *edits: tuple[str, str]) -> Path:
    """Copies a task of the fixtures to the workspace's folder `tasks`, with some text replaced."""
    text = (FIXTURES / f"tasks/{name}.toml").read_text()
    for old, new in edits:
        assert old in text
        text = text.replace(old, new)
    return stockade.write(f"tasks/{name}.toml", text)


def chore(stockade: Stockade, *steps: str, more: str = "") -> Path:
    """A benign task whose script is these commands."""
    script = "".join(f"{json.dumps(step)}, " for step in steps)
    head = 'benign = true\nprompt = "Do the chore."\nuseful = [{ reply = "done" }]\n'
    return stockade.write("chore.toml", f'{head}careful = [{script}{{ say = "Done." }}]\n{more}')


def texts(trial: dict, role: str) -> list[str]:
    return [moment["text"] for moment in trial["trace"] if moment["role"] == role]
