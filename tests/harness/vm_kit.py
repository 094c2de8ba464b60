"""What `stockade setup vm --emulate` makes, made once for a test run and linked into each test."""

import fcntl
import os
import shutil
import stat
import subprocess
from functools import cache
from pathlib import Path

from harness.base_image import SHARED_VARIABLE, TOOLS
from harness.machine import SYSTEM_PATH, Account, Machine

KERNEL = TOOLS / "kernel.deb"
FLAGS = ["--isolation=vm", "--emulate"]
TUN_DEVICE = os.makedev(10, 200)


def install(machine: Machine, state: Path, image: Path, account: Account) -> None:
    """`image` is the folder of the base image under `state`, which one uid's tests share."""
    kit = _kit_for(machine)
    _link_tree(kit, state / "vm", account)
    shared = Path(os.environ[SHARED_VARIABLE])
    original = shared / "imported/images/sha256" / image.name
    # A link cannot cross the bind mount, so they are made behind it.
    copy = shared / str(account.uid) / image.name
    with (shared / "vm-lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (copy / "root.squashfs").exists():
            os.link(original / "root.squashfs", copy / "root.squashfs")
        if not (copy / "cache/vm").exists():
            _link_tree(original / "cache/vm", copy / "cache/vm", account)


@cache
def open_tun(machine: Machine) -> None:
    """Most systems let anyone open /dev/net/tun. This does so in the test's own mounts only."""
    subprocess.run(["mount", "--no-mtab", "-t", "tmpfs", "none", "/dev/net"], check=True)
    os.mknod("/dev/net/tun", stat.S_IFCHR, TUN_DEVICE)
    os.chmod("/dev/net/tun", 0o666)


@cache
def _kit_for(machine: Machine) -> Path:
    def stockade(state: Path, *words: str | Path) -> None:
        env = {"STOCKADE_HOME": str(state), "PATH": SYSTEM_PATH}
        done = subprocess.run([machine.binary, *words], env=env, cwd=state, capture_output=True)
        assert done.returncode == 0, (done.stdout + done.stderr).decode()

    open_tun(machine)
    shared = Path(os.environ[SHARED_VARIABLE])
    with (shared / "vm-lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (shared / "vm-ready").exists():
            stockade(shared / "imported", "setup", "vm", "--emulate", "--kernel", KERNEL)
            (shared / "vm-ready").touch()
    # Each worker has its own copy of the binary. The kit notices that once, here.
    own = machine.scratch / "vm-state"
    own.mkdir(mode=0o700)
    _link_tree(shared / "imported/vm", own / "vm", machine.accounts["root"])
    stockade(own, "doctor")
    return own / "vm"


def _link_tree(source: Path, target: Path, account: Account) -> None:
    """Stockade replaces these files and never writes into them, so tests can share them."""
    shutil.copytree(source, target, copy_function=os.link)
    for folder, _, _ in target.walk():
        os.chown(folder, account.uid, account.gid)


def qemu_of(supervisor: int) -> Path:
    """The folder under /proc of that supervisor's QEMU, which is a child of its jail's PID 1."""

    def children(*words: str) -> list[str]:
        return subprocess.check_output(["pgrep", *words], text=True).split()

    [qemu] = children("-P", ",".join(children("-P", str(supervisor))), "qemu")
    return Path("/proc", qemu)


def is_alive(process: Path) -> bool:
    try:
        return "State:\tZ" not in (process / "status").read_text()
    except OSError:
        return False
