"""Behaviours 31 and 32, and what a saved VM carries into its clones."""

import json
import time

from harness import only_as

IDENTITY = """
    head -c16 /dev/urandom | od -An -tx1 | tr -d ' '
    cat /etc/machine-id /proc/sys/kernel/random/boot_id /proc/sys/kernel/hostname
"""


def restore(vm, *words, name="saved"):
    return vm.cli("snapshot", "restore", name, *words)


def differ_in_every_line(first, second):
    return [a != b for a, b in zip(first.split(), second.split(), strict=True)] == [True] * 4


@only_as("user")
def test_clones_of_the_booted_snapshot_differ_from_their_first_read(vm):
    assert differ_in_every_line(*(vm.sh(IDENTITY).ok().stdout for _ in range(2)))


def test_processes_memory_and_disk_carry_on_in_each_clone(vm):
    shell = vm.shell("--name=box")
    # It never stops writing to its output, and draws on the kernel only when it is asked to.
    shell.do("""
        mkfifo /tmp/ask /tmp/answer; echo disk > ~/file; sync; echo before > made
        (memory=remembered; read _ < /tmp/ask; echo to nobody
         echo $memory $(head -c16 /dev/urandom | od -An -tx1 | tr -d ' ') > /tmp/answer) &
    """).ok()
    own = shell.do(IDENTITY).ok().stdout
    shell.do("sudo date -s '1 hour ago'").ok()
    vm.cli("snapshot", "create", "box", "saved").ok()
    assert shell.do("echo later > ~/file; rm made; cat ~/file").ok().stdout == "later\n"
    shell.wait().ok()

    script = f"date +%s; echo > /tmp/ask; cat /tmp/answer ~/file; {IDENTITY}"
    before = time.time()
    first, second = (restore(vm, "--", "sh", "-c", script).ok().stdout.split() for _ in range(2))

    for now, memory, _, disk, *identity in (first, second):
        assert before - 1 <= int(now) <= time.time()
        assert (memory, disk) == ("remembered", "disk")
        assert differ_in_every_line(" ".join(identity), own)
    assert first[2] != second[2]
    assert differ_in_every_line(" ".join(first[4:]), " ".join(second[4:]))
    assert (vm.workspace / "made").read_text() == "before\n"
    assert len({event["sandbox_id"] for event in vm.audit(path="/usr/bin/od")}) == 3


@only_as("user")
def test_a_restore_takes_the_running_command_over_and_can_be_saved_again(vm):
    script = "n=0; while read word; do n=$((n+1)); echo $n $word; done; exit 4"
    running = vm.start("--name=box", "sh", "-c", script)
    running.send("first\n")
    running.expect("1 first")
    vm.cli("pause", "box").ok()
    vm.cli("snapshot", "create", "box", "saved").ok()
    vm.cli("resume", "box").ok()
    assert running.wait("original\n").stdout == "1 first\n2 original\n"

    clone = vm.host_start(vm.binary, "snapshot", "restore", "saved", "--name=clone")
    clone.send("second\n")
    clone.expect("2 second")
    vm.cli("snapshot", "rm", "saved").ok()
    vm.cli("snapshot", "create", "clone", "again").ok()

    result = vm.cli("snapshot", "restore", "again", input="third\n")
    assert (result.status, result.stdout) == (4, "3 third\n")


@only_as("user")
def test_a_shell_on_a_terminal_is_taken_over_only_from_one(vm):
    terminal = vm.terminal("--name=box", "--env=PS1=guest> ", "--", "bash", "--norc", "-i")
    terminal.expect("guest> ")
    terminal.send("kept=7; echo $((6*kept)).\r")
    terminal.expect(r"42\.")
    vm.cli("snapshot", "create", "box", "saved").ok()

    assert "saved on a terminal" in restore(vm).stderr
    clone = vm.host_terminal(vm.binary, "snapshot", "restore", "saved", rows=50)
    clone.expect("no security boundary")
    clone.send("stty size; exit $kept\n")
    clone.expect("50 80")
    assert clone.wait() == 7


@only_as("user")
def test_memory_holds_no_key_and_a_foreign_or_damaged_vm_is_refused(vm, internet):
    api = internet.origin("api.test")
    key = vm.set_secret("API_KEY")
    shell = vm.shell("--name=box", "--secret=API_KEY@api.test")
    call = 'curl -sSf -H "Authorization: Bearer $API_KEY" https://api.test/'
    shell.do(f"{call}; held=marker-$((6*7))").ok()
    vm.cli("snapshot", "create", "box", "saved").ok()
    [manifest] = (vm.state / "snapshots/saved").rglob("vm.json")

    assert key in api.requests[0]
    memory = manifest.with_name("memory")
    vm.host("grep", "-qzF", "marker-42", memory).ok()
    vm.host("grep", "-qzF", key, memory, manifest.with_name("state")).failed()

    original = manifest.read_text()
    for field, value, reason in [
        ("qemu", "9.9.9", "saved with QEMU 9.9.9, and this is QEMU"),
        ("kernel_id", "0" * 64, "(build 000000000000)"),
        ("protocol", 0, "version 0 of the guest protocol"),
        ("accelerator", "kvm", "the accelerator kvm"),
    ]:
        changed = json.loads(original)
        changed["maker"][field] = value
        manifest.write_text(json.dumps(changed))
        refused = restore(vm, "--", "true")
        assert (refused.status, reason in refused.stderr) == (125, True), refused
    manifest.write_text(original)
    restore(vm, "--", "sh", "-c", call).ok()
    state = manifest.with_name("state")
    state.write_bytes(bytes(state.stat().st_size))
    assert "could not start the VM" in restore(vm, "--", "true").stderr
    state.write_bytes(b"")
    assert "cut short" in restore(vm, "--", "true").stderr
