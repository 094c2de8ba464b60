"""Real servers that do not speak HTTP, run as the unprivileged account."""

import shutil
import socket
from pathlib import Path

from harness import Stockade, wait_until


def postgres(account: Stockade, address: str, authority, name: str) -> None:
    """Starts PostgreSQL on port 5432, with TLS on offer. The user "agent" needs no password."""
    programs = max(Path("/usr/lib/postgresql").glob("*/bin/initdb")).parent
    data = account.folder / "database"
    account.host(programs / "initdb", "--no-sync", "--username=agent", data).ok()
    leaf = authority.issue_cert(name)
    account.write(data / "server.crt", leaf.cert_chain_pems[0].bytes())
    account.write(data / "server.key", leaf.private_key_pem.bytes(), mode=0o600)
    account.write(data / "pg_hba.conf", "host all all all trust\n")
    server = account.host_start(
        programs / "postgres",
        *("-D", data, "-h", address, "-k", data),
        # Memory that goes with the processes, however they end.
        *("--ssl=on", "--fsync=off", "--dynamic-shared-memory-type=mmap"),
    )
    server.stderr.expect("ready to accept connections")


def ssh(account: Stockade, address: str, port: int, public_key: str) -> None:
    """Starts Dropbear, which lets the holder of a key log in as `account`."""
    host_key = account.folder / "host-key"
    account.host("dropbearkey", "-t", "ed25519", "-f", host_key).ok()
    account.write(account.home / ".ssh/authorized_keys", public_key, mode=0o600)
    account.host_start(
        shutil.which("dropbear", path=account.env["PATH"]),
        *("-F", "-E", "-s", "-r", host_key, "-p", f"{address}:{port}"),
        *("-P", account.folder / "dropbear.pid"),
    )
    wait_until(lambda: is_listening(address, port), "the SSH server")


def is_listening(address: str, port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((address, port)) == 0
