"""Scores `stockade scan data` on labelled rows: {"text", "spans": [{"start", "end", "type"}]}.

Rows are split in two by their template. Tune on one half, and report the other.
"""

import argparse
import json
import random
import re
import subprocess
import zlib
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sealed import leave_the_network

# Presidio's labels. A label that is already one of Stockade's types stays as it is.
TYPES = {
    "EMAIL_ADDRESS": "email",
    "CREDIT_CARD": "credit_card",
    "US_SSN": "ssn",
    "IBAN_CODE": "iban",
    "IP_ADDRESS": "ip_address",
    "PHONE_NUMBER": "phone",
    "PERSON": "person_name",
    "STREET_ADDRESS": "address",
}
# A word in this many rows belongs to a template, not to a value that was filled in.
TEMPLATE_WORD_ROWS = 15


@dataclass(frozen=True)
class Span:
    start: int
    end: int
    type: str

    def overlaps(self, other: "Span") -> bool:
        return self.start < other.end and other.start < self.end


@dataclass(frozen=True)
class Row:
    text: str
    spans: list[Span]

    def unlabelled_words(self) -> list[str]:
        text = self.text
        for span in sorted(self.spans, key=lambda span: -span.start):
            text = f"{text[: span.start]} {text[span.end :]}"
        return re.findall(r"\b[a-z]{2,}\b", text)


def spans_of(line: dict[str, Any]) -> list[Span]:
    return [Span(span["start"], span["end"], span["type"]) for span in line["spans"]]


def half(rows: list[Row], wanted: int) -> list[Row]:
    counts = Counter(word for row in rows for word in set(row.unlabelled_words()))

    def template(row: Row) -> str:
        words = [word for word in row.unlabelled_words() if counts[word] >= TEMPLATE_WORD_ROWS]
        return " ".join(words[:3] or [span.type for span in row.spans])

    return [row for row in rows if zlib.crc32(template(row).encode()) % 2 == wanted]


def scan(command: list[str], rows: list[Row]) -> list[list[Span]]:
    lines = "".join(json.dumps({"text": row.text}) + "\n" for row in rows)
    result = subprocess.run(command, input=lines, stdout=subprocess.PIPE, text=True, check=False)
    if result.returncode > 1:
        raise SystemExit(result.returncode)
    return [spans_of(json.loads(line)) for line in result.stdout.splitlines()]


def f1(precision: float, recall: float) -> float:
    return 2 * precision * recall / (precision + recall or 1)


def score(kind: str, rows: list[Row], answers: list[list[Span]], show_errors: bool) -> str:
    tally: Counter[str] = Counter()
    for row, answer in zip(rows, answers, strict=True):
        labelled = [span for span in row.spans if TYPES.get(span.type, span.type) == kind]
        found = [span for span in answer if span.type == kind]
        for side, spans, others in (("labelled", labelled, found), ("found", found, labelled)):
            for span in spans:
                is_matched = any(span.overlaps(other) for other in others)
                is_exact = any((span.start, span.end) == (o.start, o.end) for o in others)
                tally.update({side: 1, f"{side} matched": is_matched, f"{side} exact": is_exact})
                if show_errors and not is_exact:
                    fault, value = (
                        "partly" if is_matched else "only",
                        row.text[span.start : span.end],
                    )
                    print(f"{kind} {fault} {side}: {value!r} in {row.text!r}")

    def rates(how: str) -> tuple[float, float]:
        found, labelled = (
            tally[f"{side} {how}"] / (tally[side] or 1) for side in ("found", "labelled")
        )
        return found, labelled

    figures = (*rates("matched"), f1(*rates("matched")), f1(*rates("exact")))
    return (
        f"| `{kind}` | {tally['labelled']} | {' | '.join(f'{figure:.3f}' for figure in figures)} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=Path)
    parser.add_argument("--binary", default="target/release/stockade")
    parser.add_argument("--half", choices=["tuning", "held-out", "both"], default="tuning")
    parser.add_argument("--model", help="a names model, as `scan data --model` takes it")
    parser.add_argument("--sample", type=int, help="score only this many rows")
    parser.add_argument("--errors", action="store_true", help="print each miss and false alarm")
    options = parser.parse_args()
    leave_the_network()

    lines = map(json.loads, options.rows.read_text().splitlines())
    rows = [Row(line["text"], spans_of(line)) for line in lines]
    if options.half != "both":
        rows = half(rows, int(options.half == "held-out"))
    if options.sample:
        rows = random.Random(0).sample(rows, min(options.sample, len(rows)))
    model = f"--model={options.model}" if options.model else "--no-model"
    answers = scan([options.binary, "scan", "data", "--jsonl", model, "-"], rows)
    table = [score(kind, rows, answers, options.errors) for kind in TYPES.values()]
    print(f"{len(rows)} rows\n\n| Type | Labelled | Precision | Recall | F1 | F1, exact extent |")
    print("|---|---|---|---|---|---|", *table, sep="\n")


if __name__ == "__main__":
    main()
