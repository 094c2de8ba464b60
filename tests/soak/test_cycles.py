"""Many sandboxes, one after another, on one server."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from harness import only_as, wait_until
from harness.aftermath import WORKING_FOLDERS, cgroups_of, descendants, mounts
from harness.clock import DAY

CLIENTS = 2
# One in so many sandboxes is also put to work.
WORK_EVERY = 10
# Pools of threads and the allocator grow to the busiest moment.
SPARE_THREADS = 4
SPARE_MEMORY = 6 << 20
# The audit log keeps up to 1 MiB of write-ahead log.
MOST_ONCE_PRUNED = {"audit.db": 1280 << 10, "server.db": 128 << 10}


@dataclass(frozen=True)
class Holdings:
    descriptors: int
    threads: int
    memory: int
    processes: int
    mounts: int
    cgroups: int
    # All but the databases, which keep a record of each sandbox.
    state_files: int

    @classmethod
    def of(cls, pid: int, state: Path) -> "Holdings":
        lines = Path(f"/proc/{pid}/status").read_text().splitlines()
        status = {line.split(":")[0]: line.split()[1:] for line in lines}
        files = [f for name in [".", *WORKING_FOLDERS] for f in state.glob(f"{name}/*")]
        files = [file for file in files if not file.name.startswith(("audit.", "server.db"))]
        return cls(
            descriptors=len(list(Path(f"/proc/{pid}/fd").iterdir())),
            threads=int(status["Threads"][0]),
            memory=int(status["RssAnon"][0]) << 10,
            processes=len(descendants(pid)),
            mounts=len(mounts(pid)),
            cgroups=len(cgroups_of(pid)),
            state_files=len(files),
        )

    def above(self, earlier: "Holdings") -> list[str]:
        # Each thread may have an arena of its own in the allocator.
        arenas = 1 + max(0, self.threads - earlier.threads)
        spare = {"threads": SPARE_THREADS, "memory": SPARE_MEMORY * arenas}
        most = {name: value + spare.get(name, 0) for name, value in vars(earlier).items()}
        return [name for name, value in vars(self).items() if value > most[name]]


def database_bytes(state: Path) -> dict[str, int]:
    return {
        name: sum(f.stat().st_size for f in state.glob(f"{name}*")) for name in MOST_ONCE_PRUNED
    }


class Cycler:
    def __init__(self, server, state: Path):
        self._http, self._pid, self._state = server.http, server.process.pid, state

    def create(self) -> str:
        created = self._post("/sandboxes", network={"allow_out": ["site.test"]})
        return f"/sandboxes/{created['sandbox_id']}"

    def holdings(self) -> Holdings:
        return Holdings.of(self._pid, self._state)

    def at_rest_after(self, cycles: int) -> Holdings:
        with ThreadPoolExecutor(CLIENTS) as clients:
            list(clients.map(self._cycle, range(cycles)))
        wait_until(lambda: not descendants(self._pid), "the last sandbox to go")
        return self.holdings()

    def _cycle(self, number: int) -> None:
        sandbox = self.create()
        if number % WORK_EVERY == 0:
            self._work_in(sandbox)
        assert self._http.delete(sandbox).json() == {"killed": True}

    def _work_in(self, sandbox: str) -> None:
        """The kill then finds it paused, with a command, a terminal, pipes and a watch open."""
        self._post(f"{sandbox}/files", path="url", data="url = https://site.test/")
        assert self._post(f"{sandbox}/commands", cmd="curl -sSfK url -o page")["exit_code"] == 0
        self._post(f"{sandbox}/commands", cmd="sleep 600", background=True)
        self._post(f"{sandbox}/stdio", cmd="cat")
        self._post(f"{sandbox}/pty", size={"cols": 80, "rows": 24})
        self._post(f"{sandbox}/files/watch", path="/tmp")
        self._post(f"{sandbox}/pause")

    def _post(self, route: str, **body) -> dict:
        reply = self._http.post(route, json=body)
        assert reply.is_success, reply.text
        return reply.json()


def check_flat(
    cycler: Cycler, soak, label: str, warm_up: int, cycles: int, unsettled: tuple[str, ...] = ()
) -> None:
    first = cycler.at_rest_after(warm_up)
    samples = [cycler.at_rest_after(cycles // 5) for _ in range(5)]

    last = vars(samples[-1])
    counts = [f"{name} {n} -> {last[name]}" for name, n in vars(first).items() if name != "memory"]
    memory = " ".join(f"{sample.memory / 2**20:.1f}" for sample in [first, *samples])
    soak.report(f"{cycles} cycles {label}: {', '.join(counts)}")
    soak.report(f"{cycles} cycles {label}: anonymous memory at each fifth, in MiB: {memory}")
    expected = f"{last} to return to {first}"
    wait_until(lambda: set(cycler.holdings().above(first)) <= set(unsettled), expected, 20)


@only_as("root")
def test_cycles_leave_nothing_but_records_and_those_can_be_removed(
    stockade, serve, internet, clock, soak
):
    internet.origin("site.test")
    server = serve("--log=off")
    cycler, (warm_up, cycles) = Cycler(server, stockade.state), soak.size((10, 20), (300, 5000))

    check_flat(cycler, soak, "on the host's folders", warm_up, cycles)

    # The control: sandboxes that are not killed.
    at_rest = cycler.holdings()
    for _ in range(SPARE_THREADS + 1):
        cycler.create()
    grown = set(cycler.holdings().above(at_rest))
    assert grown >= {"descriptors", "threads", "processes", "cgroups", "state_files"}
    server.stop().ok()

    total = warm_up + cycles + SPARE_THREADS + 1
    assert len(json.loads(stockade.cli("ps", "--all", "--json").ok().stdout)) == total
    stockade.cli("audit", "verify").ok()
    full = database_bytes(stockade.state)
    stockade.cli("audit", "prune", "--before=now").ok()
    clock.set(32 * DAY)
    later = serve(env=clock.env)
    wait_until(lambda: not later.http.get("/sandboxes?state=killed").json()["total"], "the expiry")
    # The space is given back after the records have gone, and a stop would cut that short.
    most = MOST_ONCE_PRUNED["server.db"]
    wait_until(lambda: database_bytes(stockade.state)["server.db"] < most, "the space")
    later.stop().ok()

    for name, after in database_bytes(stockade.state).items():
        soak.report(f"{name}: {full[name] // total} bytes a cycle; {after >> 10} KiB once pruned")
        assert after < MOST_ONCE_PRUNED[name]
    stockade.cli("audit", "verify").ok()


@only_as("user")
def test_cycles_on_an_image_leave_no_layers(stockade, serve, internet, soak):
    internet.origin("site.test")
    stockade.add_base_image()
    cycler = Cycler(serve("--log=off"), stockade.state)

    # Here memory takes several hundred cycles to reach its level, so only the full run judges it.
    size = soak.size((4, 5, ("memory",)), (800, 1000, ()))
    check_flat(cycler, soak, "on an image, unprivileged", *size)
