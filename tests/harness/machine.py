"""A private view of this machine: its own network with no uplink, and its own mounts."""

import os
import pwd
import shutil
import socket
import stat
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

USER_NAME = "tester"
FIRST_USER_ID = 42000
FIRST_SPARE_ID = 500_000_000
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
SYSTEM_TRUST_BUNDLE = "/etc/ssl/certs/ca-certificates.crt"
# Often installed under a home folder, by rustup, nvm and the like.
RELOCATABLE_TOOLS = ["cargo", "go", "java", "node", "npm"]


class NotIsolated(Exception):
    """This process could not be cut off from the network, so no test may run."""


@dataclass(frozen=True)
class Account:
    name: str
    uid: int
    gid: int


class Machine:
    """Moves this process into new namespaces. Nothing done through it shows outside them."""

    def __init__(self, binary: Path, worker: int):
        _leave_the_network()
        self.scratch = Path(tempfile.mkdtemp(prefix="stockade-", dir="/var/tmp"))
        self.scratch.chmod(0o755)
        self._replacements: dict[str, Path] = {}
        self._passwd = Path("/etc/passwd").read_text()

        # Limits such as the process count go by uid, so workers do not share one.
        taken = {entry.pw_uid for entry in pwd.getpwall()}
        uid = [n for n in range(FIRST_USER_ID, FIRST_USER_ID + 1000) if n not in taken][worker]
        self.accounts = {"root": Account("root", 0, 0), "user": Account(USER_NAME, uid, uid)}
        self.replace_file("/etc/group", Path("/etc/group").read_text() + f"{USER_NAME}:x:{uid}:\n")
        self.set_user_home(Path("/nonexistent"))
        self.lend_ids(True)
        self._resolve_by_dns_only()

        # A copy, so that a build in another terminal cannot change it mid-run.
        self.binary = self.scratch / "bin/stockade"
        self.binary.parent.mkdir()
        shutil.copy(binary, self.binary)
        self.environment = self._find_tools()

    def replace_file(self, path: str, text: str) -> None:
        """Makes `path` read as `text` in this mount namespace."""
        if path not in self._replacements:
            stand_in = self.scratch / path.strip("/").replace("/", "-")
            stand_in.touch()
            stand_in.chmod(0o644)
            _mount("--bind", stand_in, path)
            self._replacements[path] = stand_in
        self._replacements[path].write_text(text)

    def set_user_home(self, home: Path) -> None:
        user = self.accounts["user"]
        entry = f"{user.name}:x:{user.uid}:{user.gid}::{home}:/bin/sh\n"
        self.replace_file("/etc/passwd", self._passwd + entry)

    def lend_ids(self, lent: bool) -> None:
        """Gives the unprivileged user subordinate ids, or takes them away."""
        first = FIRST_SPARE_ID + (self.accounts["user"].uid - FIRST_USER_ID) * 65536
        for table in ["/etc/subuid", "/etc/subgid"]:
            self.replace_file(table, f"{USER_NAME}:{first}:65536\n" if lent else "")

    def trust(self, certificate_pem: str) -> None:
        """Adds a root to the system's bundle, as if it were a public authority."""
        roots = Path(SYSTEM_TRUST_BUNDLE).read_text()
        self.replace_file(SYSTEM_TRUST_BUNDLE, roots + certificate_pem)

    def add_addresses(self, cidr: str) -> None:
        subprocess.run(["ip", "address", "add", cidr, "dev", "lo"], check=True)

    @contextmanager
    def small_disk(self, folder: Path, size: str):
        """Puts an empty filesystem, which a test can fill, on `folder`."""
        owner = folder.stat()
        options = f"size={size},mode=0700,uid={owner.st_uid},gid={owner.st_gid}"
        _mount("-t", "tmpfs", "-o", options, "none", folder)
        try:
            yield
        finally:
            subprocess.run(["umount", "--lazy", folder], check=True)

    def make_reachable(self, path: Path) -> None:
        """Lets the unprivileged user walk down to `path`, through folders such as /root."""
        for folder in [*reversed(path.parents), path]:
            if folder.is_dir() and not folder.stat().st_mode & stat.S_IXOTH:
                _reopen(folder)

    def close(self) -> None:
        for path in self._replacements:
            subprocess.run(["umount", "--lazy", path], check=True)
        shutil.rmtree(self.scratch, ignore_errors=True)

    def _resolve_by_dns_only(self) -> None:
        # A resolver daemon is reached by a Unix socket, which no network namespace stops.
        self.replace_file("/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n")
        self.replace_file("/etc/hosts", "127.0.0.1 localhost\n")
        if Path("/run/nscd").is_dir():
            _mount("-t", "tmpfs", "none", "/run/nscd")

    def _find_tools(self) -> dict[str, str]:
        """The whole environment that every test starts from."""
        folders = [self.binary.parent, Path(sys.executable).parent]
        environment = {"LANG": "C.UTF-8", "TERM": "xterm-256color"}
        needed = [Path(sys.prefix), Path(sys.base_prefix)]
        for tool in RELOCATABLE_TOOLS:
            found = shutil.which(tool)
            if found is None:
                raise FileNotFoundError(f"{tool} is not on PATH; run `scripts/test setup`")
            needed += [Path(found).parent, Path(found).resolve()]
            if str(Path(found).parent) not in SYSTEM_PATH.split(":"):
                folders.append(Path(found).parent)
        rustup = Path(os.environ.get("RUSTUP_HOME", Path.home() / ".rustup"))
        if rustup.is_dir():
            environment["RUSTUP_HOME"] = str(rustup)
            needed.append(rustup)
        for path in needed:
            self.make_reachable(path)
        environment["PATH"] = ":".join([*map(str, dict.fromkeys(folders)), SYSTEM_PATH])
        return environment


def _leave_the_network() -> None:
    if os.geteuid() != 0:
        raise NotIsolated("the tests need root to make their namespaces; use `scripts/test e2e`")
    try:
        os.unshare(os.CLONE_NEWNET | os.CLONE_NEWNS)
    except OSError as error:
        raise NotIsolated(f"cannot make network and mount namespaces: {error}") from error
    _mount("--make-rprivate", "/")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    # Some kernels put idle tunnel devices in each namespace, so what counts is a link that is up.
    links = subprocess.check_output(["ip", "-oneline", "link", "show", "up"], text=True)
    if len(links.splitlines()) != 1:
        raise NotIsolated(f"expected only a loopback, found {socket.if_nameindex()}")


def _reopen(folder: Path) -> None:
    """Covers a closed folder with an open one that has the same entries. No mode changes."""
    original = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    through = Path(f"/proc/{os.getpid()}/fd/{original}")
    _mount("-t", "tmpfs", "-o", "mode=0755", "none", folder)
    for entry in through.iterdir():
        stand_in = folder / entry.name
        if entry.is_symlink():
            stand_in.symlink_to(entry.readlink())
            continue
        if entry.is_dir():
            stand_in.mkdir()
        else:
            stand_in.touch()
        _mount("--no-canonicalize", "--rbind", entry, stand_in)
    os.close(original)


def _mount(*arguments: str | Path) -> None:
    subprocess.run(["mount", "--no-mtab", *arguments], check=True)
