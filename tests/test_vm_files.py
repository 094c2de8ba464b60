"""The workspace, mounts and homes of a VM: copied in, and their changes copied out with care."""

import os
import re
import signal
import stat
from pathlib import Path

from harness import only_as, wait_until


def test_changes_come_back_and_read_only_shares_stay_as_they_are(vm):
    for name in ("edited", "removed", "deep/kept"):
        vm.write(name, "original\n")
    fixed, data = vm.write(vm.folder / "fixed/file", "fixed\n"), vm.mkdir(vm.folder / "data")
    single = vm.write(vm.folder / "single", "one\n")
    mounts = [f"{fixed.parent}:/fixed", f"{data}:{vm.workspace}/deep/data:rw", f"{single}:/one:rw"]
    script = """
        set -e; cat deep/kept /fixed/file; test -O edited
        echo more >> edited; rm removed; ln -s edited link; printf '#!/bin/sh' > tool; chmod +x tool
        echo result > deep/data/out; echo two >> /one; echo noted > ~/note
        touch /fixed/new 2>&1 || sudo sh -c 'cd /.stockade/trees; for f in */file; do : > $f; done'
        test ! -s /fixed/file
    """

    result = vm.sh(script, "--home=kept", *(f"--mount={mount}" for mount in mounts)).ok()

    assert result.stdout.startswith("original\nfixed\n")
    assert "Read-only file system" in result.stdout
    assert sorted(os.listdir(vm.workspace)) == ["deep", "edited", "link", "tool"]
    assert (vm.workspace / "link").read_text() == "original\nmore\n"
    tool = (vm.workspace / "tool").stat()
    assert (stat.S_IMODE(tool.st_mode), tool.st_uid) == (0o755, vm.account.uid)
    assert [path.read_text() for path in (data / "out", single)] == ["result\n", "one\ntwo\n"]
    assert fixed.read_text() == "fixed\n"
    assert f"copied out to {vm.workspace}: 3 written, 1 removed" in result.stderr

    again = vm.sh("cat ~/note; ! touch new", "--home=kept", "--workspace-mode=readonly")
    assert again.ok().stdout == "noted\n"


@only_as("user")
def test_a_file_changed_on_both_sides_keeps_both_versions(vm):
    vm.write("both", "original")
    shell = vm.shell("--quiet")
    shell.do("echo guest > both; echo guest > only").ok()
    vm.write("both", "host")

    told = shell.wait().ok().stderr

    assert [(vm.workspace / name).read_text() for name in ("both", "only")] == ["host", "guest\n"]
    assert "both: it changed on the host too" in told
    folder = Path(re.search(r"versions are in (\S+)", told).group(1))
    assert (folder / "both").read_text() == "guest\n"


def test_a_hostile_guest_writes_nothing_outside_and_plants_nothing_special(vm):
    outside = vm.write(vm.folder / "outside/file", "untouched")
    vm.write("kept", "kept")
    (vm.workspace / "way-out").symlink_to(outside.parent)
    vm.own(vm.workspace / "way-out")
    vm.mkdir("swapped")
    shell = vm.shell("--user=root")
    shell.do(f"""
        rm way-out; mkdir way-out; echo canary > way-out/file; echo canary > swapped/file
        ln -s {outside} pointer; mkfifo pipe; mknod device c 1 3
        cp /bin/true setuid; chmod 6755 setuid; ln -s /etc "$(printf 'b\\033[2J')"
        cd /; python3 -c 'import ctypes; exit(ctypes.CDLL(None).umount2(b"{vm.workspace}", 2))'
    """).ok()
    (vm.workspace / "swapped").rmdir()
    (vm.workspace / "swapped").symlink_to(outside.parent)

    told = shell.wait().ok().stderr

    assert (os.listdir(outside.parent), outside.read_text()) == (["file"], "untouched")
    assert (vm.workspace / "way-out/file").read_text() == "canary\n"
    assert (vm.workspace / "kept").read_text() == "kept"
    assert {"pipe", "device"}.isdisjoint(os.listdir(vm.workspace))
    assert stat.S_IMODE((vm.workspace / "setuid").stat().st_mode) == 0o755
    assert "pointer may point out" in told
    assert "swapped/file: it changed on the host too" in told
    assert "\x1b" not in told


@only_as("user")
def test_stockades_state_is_neither_copied_in_nor_written_to(vm):
    vm.set_secret("API_KEY")
    before = (vm.state / "vault.key").read_bytes()
    script = "ls; mkdir state; echo canary | tee state/vault.key > beside"

    result = vm.sh(script, f"--workspace={vm.folder}", cwd=vm.folder).ok()

    assert result.stdout == "home\n"
    assert (vm.state / "vault.key").read_bytes() == before
    assert "a sandbox may not change it" in result.stderr
    assert (vm.folder / "beside").read_text() == "canary\n"


@only_as("user")
def test_what_cannot_be_copied_in_is_said(vm):
    vm.write("closed", "private", mode=0)
    shape = ["--memory=448MiB", "--cpus=1", "--disk=64MiB"]

    assert "closed" in vm.sh("test ! -e closed", *shape).ok().stderr
    assert (vm.workspace / "closed").exists()

    vm.write("large", bytes(80 << 20))
    refused = vm.sh("true", *shape)
    assert refused.status == 125
    assert "No space left" in refused.stderr
    assert "--disk" in refused.stderr


@only_as("user")
def test_a_read_only_mount_in_the_workspace_cannot_be_written_from_behind(vm):
    kept = vm.write("protected/file", "original")
    script = """
        cat protected/file; echo new > beside
        sudo sh -ec 'cd "$(dirname /.stockade/trees/*/beside)"; echo changed > protected/file'
    """

    result = vm.sh(script, f"--mount={kept.parent}").ok()

    assert result.stdout == kept.read_text() == "original"
    assert (vm.workspace / "beside").exists()
    assert "protected/file: a sandbox may not change it" in result.stderr


@only_as("user")
def test_a_change_that_cannot_come_out_fails_the_run_and_spares_the_others(vm):
    result = vm.sh("truncate -s 21G a-hole; echo work > result")

    assert (result.status, (vm.workspace / "result").read_text()) == (125, "work\n")
    end = vm.recorded(rule="sandbox.end")["detail"]
    assert (end["outcome"], "a-hole" in end["problems"][0]) == ("changes_lost", True)


@only_as("user")
def test_a_first_boot_can_be_interrupted(vm):
    booting = vm.start("--memory=448MiB", "--", "true")
    wait_until(lambda: list(vm.state.glob("images/**/tcg-448-*")), "the boot to begin")

    booting.signal(signal.SIGTERM)

    assert booting.wait().status == 143
    assert vm.audit(kind="command") == []
