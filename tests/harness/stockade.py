"""The binary under test, with one account's fresh home, state and workspace.

Tests launch sandboxes only through this class, so that they can run on any back end.
"""

import itertools
import json
import os
import secrets
import shutil
import tempfile
import textwrap
from pathlib import Path

from harness import base_image, vm_kit
from harness.machine import Machine
from harness.process import PATIENCE, Background, Result, Shell, wait_until
from harness.terminal import Terminal

DECOY = "stockade:vault-managed"
CLIENTS = Path(__file__).parent.parent / "clients"

type Word = str | Path | int


def new_key() -> str:
    """A harmless value that stands for a real credential."""
    return f"canary-{secrets.token_hex(16)}"


class Stockade:
    def __init__(self, machine: Machine, account: str):
        self.account = machine.accounts[account]
        self.is_root = self.account.uid == 0
        self.binary = machine.binary
        self._machine = machine
        # Given to each `run` before the test's own flags. A back end is chosen here.
        self.launch_flags: list[str] = []
        # Also given to each `run`. Most tests look for the agent's writes in the workspace itself.
        self._mode_flags = ["--workspace-mode=direct"]
        self._children: list[Background | Terminal] = []
        self._base_mount: Path | None = None

        # `folder` holds the other three, and anything that must lie outside them.
        self.folder = Path(tempfile.mkdtemp(prefix="", dir=machine.scratch))
        self.folder.chmod(0o755)
        self.own(self.folder)
        self.home = self.mkdir(self.folder / "home")
        self.workspace = self.mkdir(self.home / "project")
        self.state = self.folder / "state"
        machine.set_user_home(self.home)
        machine.lend_ids(True)
        # The host-side environment of each process. Tests may change it.
        self.env = machine.environment | {
            "HOME": str(self.home),
            "USER": self.account.name,
            "STOCKADE_HOME": str(self.state),
            # So that no test looks for a real registry.
            "STOCKADE_BASE_FROM": "images.test/debian",
        }

    # Sandboxes. `env` adds host-side variables; `cwd` defaults to the workspace.

    def run(self, *words: Word, **options) -> Result:
        """`stockade run WORDS...`, to its end. WORDS are flags, "--" and the command."""
        return self.host(*self.run_command(*words), **options)

    def sh(self, script: str, *flags: Word, **options) -> Result:
        return self.run(*flags, "--", "sh", "-c", textwrap.dedent(script), **options)

    def python(self, code: str, *flags: Word, **options) -> Result:
        """Runs Python 3.13 or later, with the packages in requirements.txt."""
        return self.run(*flags, "--", "python", "-c", textwrap.dedent(code), **options)

    def start(self, *words: Word, **options) -> Background:
        """Like `run`, in the background."""
        return self.host_start(*self.run_command(*words), **options)

    def shell(self, *flags: Word, **options) -> Shell:
        """A sandbox that is up, and stays up between the commands given to its `do`."""
        shell = self._spawn(Shell, self.run_command(*flags, "--", "sh"), **options)
        shell.do("true").ok()
        return shell

    def terminal(self, *words: Word, **options) -> Terminal:
        """Like `run`, on a pseudo-terminal. Also takes `rows` and `columns`."""
        return self.host_terminal(*self.run_command(*words), **options)

    def run_command(self, *words: Word) -> list[str]:
        flags = itertools.takewhile("--".__ne__, map(str, words))
        has_mode = any(flag.startswith("--workspace-mode") for flag in flags)
        mode = [] if has_mode else self._mode_flags
        return [str(word) for word in (self.binary, "run", *self.launch_flags, *mode, *words)]

    def use_review(self) -> None:
        """Leaves the workspace mode to Stockade, whose default is review, and to the policy."""
        self._mode_flags = []

    # Outside the sandbox, as the same account.

    def cli(self, *words: Word, **options) -> Result:
        """Any other subcommand."""
        return self.host(self.binary, *words, **options)

    def host(self, *command: Word, input: str = "", timeout: float = PATIENCE, **options) -> Result:
        return self.host_start(*command, **options).wait(input, timeout)

    def host_start(self, *command: Word, **options) -> Background:
        return self._spawn(Background, command, **options)

    def host_terminal(self, *command: Word, **options) -> Terminal:
        return self._spawn(Terminal, command, **options)

    def add_base_image(self) -> str:
        """Puts a Debian root in the store as `base`, and returns its id.

        Tests share it and what is derived from it, so they must not remove or damage it.
        """
        if self._base_mount is None:
            self._base_mount = base_image.mount(self.binary, self.state, self.account)
        return self._base_mount.name

    def use_vm(self) -> None:
        """Makes every later sandbox an emulated VM on the base image."""
        self.add_base_image()
        vm_kit.install(self._machine, self.state, self._base_mount, self.account)
        self.launch_flags = [*vm_kit.FLAGS]

    # The audit log and the vault.

    def audit(self, **wanted) -> list[dict]:
        """The events of `audit --json` whose fields have the wanted values."""
        events = map(json.loads, self.cli("audit", "--json").ok().stdout.splitlines())
        return [event for event in events if wanted.items() <= event.items()]

    def recorded(self, **wanted) -> dict:
        """The first such event, once every sandbox has ended. It must exist."""
        events = self.audit(**wanted)
        assert events, f"no event with {wanted} in:\n{self.cli('audit', '--json').stdout}"
        return events[0]

    def wait_for_event(self, **wanted) -> dict:
        """The first such event, from a sandbox that may still be about to write it."""
        return wait_until(lambda: self.audit(**wanted), f"an event with {wanted}")[0]

    def set_secret(self, name: str) -> str:
        """Puts a new key in the vault, and returns it."""
        key = new_key()
        self.cli("secret", "set", name, input=key).ok()
        return key

    # Files, owned by the account. Relative paths start at the workspace.

    def write(self, path: str | Path, content: str | bytes, mode: int = 0o644) -> Path:
        path = self.workspace / path
        self.mkdir(path.parent)
        path.write_bytes(textwrap.dedent(content).encode() if isinstance(content, str) else content)
        self.own(path)
        path.chmod(mode)
        return path

    def mkdir(self, path: str | Path) -> Path:
        path = Path(path) if Path(path).is_absolute() else self.workspace / path
        if not path.is_dir():
            self.mkdir(path.parent)
            path.mkdir()
            self.own(path)
        return path

    def own(self, path: Path) -> None:
        os.lchown(path, self.account.uid, self.account.gid)

    def policy(self, toml: str) -> str:
        """Writes a policy outside the workspace, and returns the flag that selects it."""
        return f"--policy={self.write(self.folder / 'policy.toml', toml)}"

    def client(self, name: str) -> str:
        """Copies a program from tests/clients into the workspace, and returns its name."""
        return self.write(name, (CLIENTS / name).read_bytes()).name

    def close(self) -> None:
        for child in self._children:
            child.close()
        if self._base_mount is not None:
            base_image.unmount(self._base_mount)
        shutil.rmtree(self.folder, ignore_errors=True)

    def _spawn(self, kind, command, env=None, cwd=None, **options):
        child = kind(
            [str(word) for word in command],
            env=self.env | (env or {}),
            cwd=cwd or self.workspace,
            user=self.account.uid,
            group=self.account.gid,
            extra_groups=[],
            **options,
        )
        self._children.append(child)
        return child
