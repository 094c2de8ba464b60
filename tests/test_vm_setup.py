"""`stockade setup vm`, the choice of back end, and refusals with their remedies."""

import json
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from harness import only_as
from harness.vm_kit import KERNEL, open_tun


def checks(stockade):
    return {check["name"]: check for check in json.loads(stockade.cli("doctor", "--json").stdout)}


@contextmanager
def broken(device, by="/dev/null"):
    """In this test's own mounts, the device is another file: by default, one that does nothing."""
    covered = Path(device).exists()
    if covered:
        subprocess.run(["mount", "--no-mtab", "--bind", by, device], check=True)
    yield
    if covered:
        subprocess.run(["umount", "--lazy", device], check=True)


@only_as("user")
def test_before_set_up_the_remedy_is_named(stockade, machine):
    open_tun(machine)
    refused = stockade.sh("true", "--isolation=vm")
    no_qemu = stockade.cli("setup", "vm", env={"PATH": "/nonexistent"})

    assert (refused.status, "stockade setup vm" in refused.stderr) == (125, True)
    assert checks(stockade)["vm"]["status"] == "ok"
    assert no_qemu.status == 1
    assert "QEMU is not installed" in no_qemu.stderr


@only_as("user")
def test_a_first_set_up_that_cannot_open_kvm_fetches_nothing(stockade, machine):
    open_tun(machine)
    with broken("/dev/kvm", by=stockade.write("closed", "", mode=0)):
        refused = stockade.cli("setup", "vm")

    assert (refused.status, "could not open /dev/kvm" in refused.stderr) == (1, True), refused
    assert "setup vm --emulate" in refused.stderr
    assert not (stockade.state / "vm").exists()


@only_as("user")
@pytest.mark.parametrize(
    ("flags", "remedy"),
    [
        (["--isolation=vm"], "--emulate"),
        (["--isolation=vm", "--emulate", "--tool=ls"], "stockade image build"),
        (["--isolation=vm", "--emulate", "--image=host"], "--isolation namespace"),
        (["--isolation=vm", "--emulate", "--image=missing"], "stockade image"),
        (["--isolation=vm", "--emulate", "--memory=64MiB"], "Raise --memory"),
        (["--isolation=vm", "--emulate", "--disk=lots"], "as in 512MiB"),
        (["--isolation=vm", "--emulate", "--disk=8MiB"], "Change --disk"),
        (["--emulate"], "Add --isolation vm"),
    ],
)
def test_what_cannot_be_done_is_refused(vm, flags, remedy):
    vm.launch_flags = []

    refused = vm.sh("echo ran", *flags)

    assert (refused.status, refused.stdout) == (125, "")
    assert remedy in refused.stderr


@only_as("root")
def test_the_kvm_verdict_is_kept_and_decides_what_auto_means(vm):
    vm.launch_flags = []
    with broken("/dev/kvm"):
        tried = vm.cli("setup", "vm")

        assert (tried.status, "setup vm --emulate" in tried.stderr) == (1, True)
        assert "booted no VM" in checks(vm)["kvm"]["detail"]
        assert "kvm" in vm.sh("true", "--isolation=vm").stderr
        assert "namespace sandbox" in vm.sh("true", "--image=base").ok().stderr

        # As if KVM had worked once. Now that it does not, nothing weaker takes its place.
        (vm.state / "vm/kvm.json").write_text('{"version": 1, "failure": null}')
        assert "To stop using KVM" in vm.cli("setup", "vm").stderr
        assert vm.sh("true", "--image=base").status == 125
        assert vm.audit(rule="sandbox.failed")
        assert "namespace sandbox" in vm.sh("true").ok().stderr
        (vm.state / "vm/kvm.json").write_text("damaged")
        assert "stockade setup vm" in vm.sh("true", "--image=base").stderr


@only_as("user")
def test_set_up_survives_an_interruption_and_a_bad_kernel(vm, machine):
    machine.make_reachable(KERNEL.resolve())
    interrupted = vm.host_start(vm.binary, "setup", "vm", "--emulate", "--kernel", KERNEL.resolve())
    interrupted.stderr.expect("Unpacking the kernel")
    interrupted.close()

    bad = vm.cli("setup", "vm", "--emulate", "--kernel", vm.write("notes", "no kernel"))
    assert (bad.status, "not a Linux kernel" in bad.stderr) == (1, True)

    assert "Ready" in vm.cli("setup", "vm", "--emulate").ok().stderr
    assert "QEMU" in checks(vm)["vm"]["detail"]
    vm.sh("true").ok()


@only_as("user")
def test_a_damaged_booted_snapshot_is_made_again(vm):
    shape = ["--memory=448MiB", "--cpus=1", "--disk=64MiB"]
    vm.sh("true", *shape).ok()
    [state] = vm.state.glob("images/**/tcg-448-1-64/*/state")

    state.write_bytes(b"")

    vm.sh("true", *shape).ok()
    assert state.stat().st_size > 0
