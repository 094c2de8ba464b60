"""Prints Stockade's licence, and those of the crates that are built into its binary."""

import json
import subprocess
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).parent.parent
LICENCE_FILES = ("licen", "copying", "copyright", "notice")
RULE = "\n" + "=" * 79 + "\n"


def cargo(*words: str) -> str:
    return subprocess.check_output(["cargo", *words, "--locked"], cwd=ROOT, text=True)


def main() -> None:
    tree = cargo("tree", "--package=stockade", "--edges=normal", "--prefix=none")
    built_in = {tuple(line.split()[:2]) for line in tree.splitlines()}
    metadata = cargo("metadata", "--format-version=1", "--filter-platform=host-tuple")

    users: dict[str, list[str]] = defaultdict(list)
    for crate in json.loads(metadata)["packages"]:
        if crate["source"] is None or (crate["name"], f"v{crate['version']}") not in built_in:
            continue
        files = sorted(Path(crate["manifest_path"]).parent.iterdir())
        texts = [
            file.read_text(errors="replace").strip()
            for file in files
            if file.is_file() and file.name.lower().startswith(LICENCE_FILES)
        ]
        for text in texts or [f"{crate['license']}. See {crate['repository']}."]:
            users[text].append(f"{crate['name']} {crate['version']}")

    print((ROOT / "LICENSE").read_text())
    print("The injection classifier's training data is credited in docs/injection-model.md.")
    for text, crates in users.items():
        print(RULE + ", ".join(crates) + RULE + text)


if __name__ == "__main__":
    main()
