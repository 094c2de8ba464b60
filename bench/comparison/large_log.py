"""Makes an audit log of millions of events, with valid chains, and keeps it for the next time."""

import hashlib
import shutil
import sqlite3
import sys
import time
from contextlib import closing
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from comparison.account import Account

EVENTS_PER_SANDBOX = 10_000
CHECKPOINT_EVENTS = 256
# The oldest sandbox has this name, and the only refusals: so a query finds as much in any log.
RARE_SANDBOX, RARE_KIND, RARE_EVENTS = "oldest", "connect", 100

type Field = str | bytes | int | None
type Event = tuple[str, str, str, str | None, int | None, str | None, str | None, str | None]

REQUEST: Event = ("http", "allow", "allow:api.test", "api.test", 443, "POST", "/v1/messages", None)
FILE: Event = ("file", "allow", "file.write", None, None, None, "/work/src/main.rs", '{"pid":7}')
PROGRAM: Event = ("process", "allow", "process.start", None, None, None, "/bin/ls", '{"pid":7}')
REFUSAL: Event = (RARE_KIND, "deny", "default", "other.test", 22, None, None, None)
USUAL = [REQUEST] * 7 + [FILE] * 2 + [PROGRAM]


def state_with(events: int, tools: Path, account: Account, binary: Path) -> Path:
    """A folder for `STOCKADE_HOME`."""
    state, draft = tools / f"log-{events}", tools / "log-draft"
    if state.exists():
        return state
    print(f"Making a log of {events:,} events", file=sys.stderr)
    shutil.rmtree(draft, ignore_errors=True)
    account.run(binary, "run", "--", "true", env={"STOCKADE_HOME": str(draft)})
    seed = bytes.fromhex((draft / "audit.key").read_text().removeprefix("v1:"))
    with closing(sqlite3.connect(draft / "audit.db")) as log:
        log.execute("PRAGMA synchronous = OFF")
        writer = Writer(log, Ed25519PrivateKey.from_private_bytes(seed))
        writer.add_chain(RARE_SANDBOX, [REFUSAL] * RARE_EVENTS)
        for number in range(events // EVENTS_PER_SANDBOX):
            writer.add_chain(f"run-{number}", USUAL * (EVENTS_PER_SANDBOX // len(USUAL)))
    return draft.rename(state)


def encoded(*fields: Field) -> bytes:
    """As the store does it. `audit verify` on the result shows that the two agree."""
    result = b""
    for field in fields:
        if isinstance(field, str | bytes):
            data = field.encode() if isinstance(field, str) else field
            result += len(data).to_bytes(8) + data
        else:
            result += (-1 if field is None else field).to_bytes(8, signed=True)
    return result


class Writer:
    def __init__(self, log: sqlite3.Connection, key: Ed25519PrivateKey):
        self.log, self.key = log, key
        self.number: int = log.execute("SELECT max(number) FROM sandboxes").fetchone()[0]
        self.now = (int(time.time()) - 30 * 24 * 3600) * 1_000_000

    def add_chain(self, name: str, events: list[Event]) -> None:
        self.number += 1
        record = (self.number, f"{self.number:016x}", name, 1, "namespace", None, "[]", self.now)
        self.log.execute("INSERT INTO sandboxes VALUES (?, ?, ?, ?, ?, ?, ?, ?)", record)
        head = hashlib.sha256(encoded("stockade sandbox v1", *record)).digest()
        self.sign("start", 0, head)
        prefix = encoded("stockade event v1", len(head))
        tails = {e: encoded(*e[:4], e[4] and encoded(e[4]), *e[5:]) for e in set(events)}
        rows = []
        for seq, event in enumerate(events, 1):
            self.now += 1000
            linked = prefix + head + seq.to_bytes(8) + self.now.to_bytes(8) + tails[event]
            head = hashlib.sha256(linked).digest()
            rows.append((self.number, seq, self.now, *event, head))
            if seq % CHECKPOINT_EVENTS == 0:
                self.sign("progress", seq, head)
        self.sign("seal", len(events), head)
        self.log.executemany(f"INSERT INTO events VALUES (NULL{', ?' * 12})", rows)
        self.log.commit()

    def sign(self, kind: str, seq: int, head: bytes) -> None:
        statement = encoded("stockade checkpoint v1", kind, seq, self.now, head)
        signature = self.key.sign(hashlib.sha256(statement).digest())
        row = (self.number, seq, kind, self.now, head, signature)
        self.log.execute("INSERT INTO checkpoints VALUES (?, ?, ?, ?, ?, ?)", row)
