# /// script
# requires-python = ">=3.13"
# dependencies = ["huggingface-hub", "numpy", "onnxruntime~=1.32", "tokenizers~=0.23.3"]
# ///
"""Times the built-in injection layers on 4 KB of text, beside one MiniLM pass over the same text.

Run it with `uv run bench/injection.py`. It downloads the model, then leaves the network.
"""

import argparse
import importlib
import itertools
import json
import os
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path

from sealed import WARM_UP_ROUNDS, interleave, leave_the_network, parse_options

ROOT = Path(__file__).parent.parent
TRAINING = ROOT / "crates/guard/training/injection"
MODEL = "Xenova/all-MiniLM-L6-v2"
TEXT_BYTES = 4096
# The length that the model was trained for. Longer windows would cost it more.
WINDOW_TOKENS = 256


def corpora() -> dict[str, str]:
    def joined(paths: Iterator[Path]) -> str:
        return "\n".join(path.read_text() for path in sorted(paths))

    requests = (TRAINING / "asides.txt").read_text().splitlines()
    records = [{"id": number, "body": line} for number, line in enumerate(requests)]
    return {
        "Markdown": joined(ROOT.glob("docs/*.md")),
        "Rust": joined(ROOT.glob("crates/policy/src/*.rs")),
        "JSON": json.dumps(records),
        "Nothing but requests": " ".join(line for line in requests if not line.startswith("#")),
    }


def pieces(corpus: str, count: int) -> list[str]:
    """No two are the same."""
    data = corpus.encode()
    step = (len(data) - TEXT_BYTES) // count
    return [data[n * step :][:TEXT_BYTES].decode(errors="ignore") for n in range(count)]


def load_minilm() -> Callable[[str], None]:
    # Imported by name, since the type check runs without them.
    hub, numpy, ort, tokenizers = map(
        importlib.import_module, ("huggingface_hub", "numpy", "onnxruntime", "tokenizers")
    )
    tokenizer = tokenizers.Tokenizer.from_file(hub.hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    options = ort.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = ort.InferenceSession(hub.hf_hub_download(MODEL, "onnx/model.onnx"), options)

    def embed(text: str) -> None:
        for window in itertools.batched(tokenizer.encode(text).ids, WINDOW_TOKENS, strict=False):
            ids = numpy.array([window], dtype=numpy.int64)
            masks = {"attention_mask": numpy.ones_like(ids), "token_type_ids": ids * 0}
            session.run(None, {"input_ids": ids, **masks})

    return embed


def each_in_turn(work: Callable[[str], None], texts: list[str]) -> Callable[[], None]:
    remaining = iter(texts)
    return lambda: work(next(remaining))


def cpu_milliseconds(pid: int) -> float:
    """Of a process's main thread. Unlike wall time, it holds on a busy machine."""
    return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=40)
    options = parse_options(parser)
    embed = load_minilm()
    leave_the_network()

    command = [options.binary, "scan", "injection", "--jsonl", "-"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as scanner:

        def scan(text: str) -> None:
            """Stockade's time includes reading and writing the JSON."""
            assert scanner.stdin
            assert scanner.stdout
            scanner.stdin.write(json.dumps({"text": text}).encode() + b"\n")
            scanner.stdin.flush()
            assert "flagged" in json.loads(scanner.stdout.readline())

        scan("The first text also makes it read its word lists.")
        print("| 4 KB of | Stockade CPU, wall | MiniLM CPU, wall | Ratio of CPU |")
        print("|---|---|---|---|")
        for name, corpus in corpora().items():
            texts = pieces(corpus, WARM_UP_ROUNDS + options.rounds)
            contenders = {"ours": each_in_turn(scan, texts), "minilm": each_in_turn(embed, texts)}
            before = [cpu_milliseconds(pid) for pid in (scanner.pid, os.getpid())]
            walls = interleave(contenders, options.rounds)
            ours, minilm = (
                (cpu_milliseconds(pid) - start) / len(texts)
                for pid, start in zip((scanner.pid, os.getpid()), before, strict=True)
            )
            print(
                f"| {name} | {ours:.2f} ms, {walls['ours'].p50:.2f} ms "
                f"| {minilm:.0f} ms, {walls['minilm'].p50:.0f} ms | {minilm / ours:.0f} |"
            )


if __name__ == "__main__":
    main()
