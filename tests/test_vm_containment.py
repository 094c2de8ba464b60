"""Root in a VM against the wall and the control channel, and QEMU's own jail."""

import json
import os
import struct
from pathlib import Path

import pytest

from harness import only_as, wait_until
from harness.vm_kit import is_alive, qemu_of

# The host numbers streams as it opens them, and the preparation comes between these.
REPORTS_STREAM, COMMAND_STREAM = 0, 2


def data_frame(stream, payload):
    return b"D" + struct.pack("<II", stream, len(payload)) + payload


def test_qemu_is_jailed(vm):
    shell = vm.shell()
    qemu = qemu_of(shell.pid)

    status = dict(line.split(":\t", 1) for line in (qemu / "status").read_text().splitlines())
    assert {int(status[name], 16) for name in ("CapPrm", "CapEff", "CapBnd")} == {0}
    assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")
    own = dict(line.split(":\t", 1) for line in Path("/proc/self/status").read_text().splitlines())
    # The jail's filter, and QEMU's own.
    assert int(status["Seccomp_filters"]) >= int(own["Seccomp_filters"]) + 2
    uid = int(status["Uid"].split()[0])
    assert uid >= 0x7000_0000 if vm.is_root else uid == vm.account.uid
    for kind in ("user", "net", "mnt", "pid", "ipc", "uts"):
        assert (qemu / "ns" / kind).readlink() != Path("/proc/self/ns", kind).readlink()
    links = [line.split(":")[0].strip() for line in (qemu / "net/dev").read_text().splitlines()]
    assert "guest" in links
    assert not any(name.startswith(("eth", "en")) for name in links)

    root = qemu / "root"
    assert set(os.listdir(root)) <= {".stockade", "dev", "lib", "lib64", "usr", "vm"}
    assert [name for name in os.listdir(root / "usr/bin") if "qemu" not in name] == []
    mounts = [line.split() for line in (qemu / "mounts").read_text().splitlines()]
    assert [mount[1] for mount in mounts if not mount[3].startswith("ro")] == []
    assert b"STOCKADE_HOME" not in (qemu / "environ").read_bytes()


def test_root_rewires_its_network_and_the_wall_holds(vm, internet):
    site, other = internet.origin("site.test"), internet.origin("other.test")
    shell = vm.shell("--user=root", "--allow=site.test")
    synthetic = shell.do("getent hosts site.test").ok().stdout.split()[0]

    def reaches(name, address):
        url = f"--resolve {name}:80:{address} http://{name}/"
        return shell.do(f"curl -sf --connect-timeout 3 {url}").status == 0

    for change in [
        "nft add table inet mine && nft flush ruleset",
        "ip route replace default via 192.0.0.1 dev eth0 onlink",
        "ip address flush eth0; ip address add 10.77.0.9/8 dev eth0; ip route add default dev eth0",
    ]:
        shell.do(change).ok()
        assert not reaches("other.test", other.address)
        assert not reaches("site.test", site.address)
        assert not reaches("other.test", synthetic)
        assert reaches("site.test", synthetic)

    shell.wait().ok()
    assert (other.connections, len(site.requests)) == (0, 3)
    vm.recorded(kind="connect", verdict="deny", host=other.address)


def test_raw_frames_reach_the_wall_and_nothing_behind_it(vm, internet):
    echo = internet.udp_echo("echo.test", 7000)
    script = f"python3 {vm.client('raw_frames.py')} {echo.address} 7000; getent hosts echo.test"

    vm.sh(script, "--user=root", "--allow=echo.test:7000", f"--allow={echo.address}:7000").ok()

    assert echo.datagrams == []
    vm.recorded(kind="connect", verdict="deny", host=echo.address, port=7000)
    vm.recorded(kind="dns", verdict="deny", host="raw.test")
    vm.host("python", vm.client("probe.py"), "udp", "echo.test", 7000).ok()
    assert echo.datagrams == [b"canary"]


@only_as("user")
@pytest.mark.parametrize(
    ("meddling", "reason"),
    [
        ("crash", "Attempted to kill init"),
        (b"\x1b[2J garbage".hex(), "broke the control protocol: a frame is of no known kind"),
        (
            data_frame(COMMAND_STREAM, b"\xff" * 4).hex(),
            "broke the control protocol: a message is too long",
        ),
    ],
    ids=["agent killed", "garbage", "garbage in a stream"],
)
def test_meddling_with_the_agent_ends_that_sandbox_cleanly(vm, meddling, reason):
    bystander = vm.shell("--name=bystander", "--workspace-mode=readonly")
    vm.write("file", "original")
    script = f"echo changed > file; exec python3 {vm.client('meddle_with_agent.py')} {meddling}"

    result = vm.sh(script, "--user=root", "--name=box", "--quiet")

    assert result.status == 125
    assert reason in result.stderr
    assert "went with the VM" in result.stderr
    assert "\x1b" not in result.stderr
    assert (vm.workspace / "file").read_text() == "original"
    assert vm.recorded(rule="sandbox.end", sandbox="box")["detail"]["outcome"] == "lost"
    bystander.do("true").ok()
    vm.cli("audit", "verify").ok()


@only_as("user")
def test_invented_reports_are_marked_and_malformed_ones_end_only_the_reports(vm):
    use = {"action": "Write", "path": "/invented", "pid": 1, "is_unverified": False}
    report = json.dumps({"File": use}).encode()
    frame = data_frame(REPORTS_STREAM, len(report).to_bytes(4, "little") + report + b"\xff" * 4)
    client = vm.client("meddle_with_agent.py")
    shell = vm.shell("--user=root")

    shell.do(f"python3 {client} {frame.hex()} &").ok()

    vm.wait_for_event(rule="trace.interrupted")
    assert vm.recorded(path="/invented")["detail"]["guest_reported"]
    shell.do("touch later").ok()
    assert "stopped reporting programs and files" in shell.wait().ok().stderr


@only_as("user")
@pytest.mark.starts_first
def test_a_guest_that_ignores_its_end_is_cut_off_and_then_killed(vm, internet):
    site = internet.origin("site.test")
    script = f"""
        python3 {vm.client("meddle_with_agent.py")} stop &
        until grep -q 'State:.t' /proc/1/status; do sleep 0.1; done
        while :; do curl -s http://site.test/ > /dev/null; sleep 0.2; done
    """
    running = vm.start("--name=box", "--user=root", "--allow=site.test", "sh", "-c", script)
    wait_until(lambda: site.requests, "a request, once the agent has been stopped")
    qemu = qemu_of(running.pid)
    requests = len(site.requests)

    vm.cli("kill", "box").ok()

    result = running.wait()
    assert (result.status, is_alive(qemu)) == (137, False)
    assert "did not answer" in result.stderr
    assert len(site.requests) <= requests + 5
