"""Times a VM from its snapshot to its first command beside a bare QEMU, and weighs idle clones."""

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from bare_qemu import BareQemu
from sealed import leave_the_network

TOOLS = Path("target/test-tools")
COMMAND, OUTPUT = ["/bin/echo", "answered"], b"answered\n"
WARM_UP_ROUNDS = 2
# The kernel tears namespaces down in the background. This keeps that out of the next start.
PAUSE_SECONDS = 0.1
SETTLE_SECONDS = 10


class Stockade:
    def __init__(self, binary: Path, folder: Path, emulate: bool):
        self.binary, self.state, self.workspace = binary, folder / "state", folder / "project"
        self.workspace.mkdir()
        self.flags = ["--emulate"] if emulate else []
        self.env = {"STOCKADE_HOME": str(self.state), "PATH": os.environ["PATH"]}

    def set_up(self, root_tar: Path, kernel: Path) -> None:
        for words in (
            ["image", "import", str(root_tar), "base"],
            ["setup", "vm", "--kernel", str(kernel), *self.flags],
        ):
            subprocess.run([self.binary, *words], env=self.env, check=True, stdout=subprocess.PIPE)

    @contextmanager
    def running(self, command: list[str]) -> Iterator[int]:
        """Gives the supervisor's pid once the command has printed its first line."""
        words = [str(self.binary), "run", "--quiet", "--isolation=vm", *self.flags, "--", *command]
        pipe = subprocess.PIPE
        with subprocess.Popen(
            words, env=self.env, cwd=self.workspace, stdin=pipe, stdout=pipe
        ) as p:
            if p.stdout is None or p.stdout.readline() != OUTPUT:
                raise RuntimeError("the command did not answer")
            yield p.pid

    def seconds_to_answer_and_to_exit(self) -> tuple[float, float]:
        started = time.perf_counter()
        with self.running(COMMAND):
            answered = time.perf_counter()
        return answered - started, time.perf_counter() - started


def family(pid: int) -> list[Path]:
    """The supervisor, the jail's PID 1, and QEMU."""
    threads = Path(f"/proc/{pid}/task").glob("*/children")
    children = [int(child) for path in threads for child in path.read_text().split()]
    return [Path(f"/proc/{pid}"), *(process for child in children for process in family(child))]


def private_megabytes(process: Path, access: str = "") -> float:
    """Of all the process's mappings, or of those with this access."""
    kilobytes, counts = 0, False
    for words in map(str.split, (process / "smaps").read_text().splitlines()):
        if not words[0].endswith(":"):
            counts = words[1].startswith(access)
        elif counts and words[0].startswith("Private_"):
            kilobytes += int(words[1])
    return kilobytes * 1024 / 1e6


def print_table(cells: dict[str, str]) -> None:
    for row in (cells, ["---"] * len(cells), cells.values()):
        print(f"| {' | '.join(row)} |")
    print()


def time_starts(stockade: Stockade, bare: BareQemu, rounds: int) -> None:
    samples = []
    for _ in range(WARM_UP_ROUNDS + rounds):
        time.sleep(PAUSE_SECONDS)
        alone = bare.seconds_until(COMMAND, OUTPUT)
        time.sleep(PAUSE_SECONDS)
        samples.append((alone, *stockade.seconds_to_answer_and_to_exit()))
    columns = zip(*samples[WARM_UP_ROUNDS:], strict=True)
    alone, answer, whole = (statistics.median(column) * 1000 for column in columns)
    print_table(
        {
            "Bare QEMU to first output": f"{alone:.0f} ms",
            "Stockade to first output": f"{answer:.0f} ms",
            "Ratio": f"{answer / alone:.2f}",
            "Stockade to its exit": f"{whole:.0f} ms",
        }
    )


def weigh_clones(stockade: Stockade, idle: list[str], clones: int) -> None:
    with ExitStack() as stack:
        families = [family(stack.enter_context(stockade.running(idle))) for _ in range(clones)]
        time.sleep(SETTLE_SECONDS)
        whole = statistics.mean(sum(map(private_megabytes, each)) for each in families)
        qemu = statistics.mean(private_megabytes(each[-1]) for each in families)
        # Only the emulator has memory that is both writable and executable.
        code = statistics.mean(private_megabytes(each[-1], "rwx") for each in families)
    print_table(
        {
            f"Private memory of each of {clones} idle clones": f"{whole:.1f} MB",
            "The emulator's translated code": f"{code:.1f} MB",
            "The rest of QEMU, with the guest's pages": f"{qemu - code:.1f} MB",
            "Supervisor and jail": f"{whole - qemu:.1f} MB",
        }
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, default=Path("target/release/stockade"))
    parser.add_argument("--root-tar", type=Path, default=TOOLS / "root.tar")
    parser.add_argument("--kernel", type=Path, default=TOOLS / "kernel.deb")
    parser.add_argument("--kvm", action="store_true", help="use KVM, not emulation")
    parser.add_argument("--rounds", type=int, default=30)
    parser.add_argument("--clones", type=int, default=20)
    options = parser.parse_args()
    for path in (options.binary, options.root_tar, options.kernel):
        if not path.is_file():
            parser.error(f"no {path}. Run `cargo build --release` and `scripts/test setup` first.")
    leave_the_network()

    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        stockade = Stockade(options.binary.resolve(), Path(folder), not options.kvm)
        stockade.set_up(options.root_tar, options.kernel)
        idle = ["sh", "-c", "echo answered; read line"]
        with stockade.running(idle) as pid:
            arguments = (family(pid)[-1] / "cmdline").read_text().split("\0")[:-1]
        time_starts(stockade, BareQemu(arguments, stockade.state), options.rounds)
        weigh_clones(stockade, idle, options.clones)


if __name__ == "__main__":
    main()
