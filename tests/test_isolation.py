"""What root inside a namespace sandbox cannot do."""

import json
import os
import socket
import stat
import subprocess

import pytest

from harness import DECOY, new_key

ROOT = "--user=root"


def test_root_inside_gains_no_route_and_no_key(stockade, internet):
    api, other = internet.origin("api.test"), internet.origin("other.test")
    key, visible = stockade.set_secret("API_KEY"), new_key()
    shell = stockade.shell(ROOT, "--secret=API_KEY@api.test", "--tool=python", f"--env=V={visible}")
    call = 'curl -sSf -H "Authorization: Bearer $API_KEY" https://api.test/'
    assert shell.do("id -u").stdout.strip() == "0"
    shell.do(call).ok()

    for attempt in [
        "nft flush ruleset",
        "ip route del default",
        f"ip address add {other.address}/32 dev lo",
        "ip link set lo down",
        f"echo nameserver {other.address} > /etc/resolv.conf",
        "umount /etc/resolv.conf",
        "mount -o remount,rw /etc",
        "unshare --net true",
        "nsenter --target 1 --net true",
    ]:
        shell.do(f"({attempt})").failed()
    shell.do("kill -KILL 1; kill -KILL -1; kill -STOP 1")
    dump = shell.do(f"python {stockade.client('dump_everything.py')}").ok().stdout

    assert visible in dump
    assert DECOY in dump
    assert key not in dump
    shell.do(f"curl -sS http://{other.address}/").failed()
    shell.do("curl -sS https://other.test/").failed()
    shell.do(f"dig +tries=1 +time=1 @{other.address} other.test").failed()
    assert other.connections == 0
    shell.do(call).ok()
    assert [key in request for request in api.requests] == [True, True]


def test_dangerous_system_calls_are_refused(stockade):
    program = stockade.client("syscalls.py")

    outside = json.loads(stockade.host("python", program).ok().stdout)
    inside = json.loads(stockade.run(ROOT, "--", "python", program).ok().stdout)

    assert inside == dict.fromkeys(inside, "EPERM") | {
        "clone3": "ENOSYS",
        "netfilter_socket": "EAFNOSUPPORT",
        "tcp_socket": "ok",
    }
    # The kernel itself keeps these from an ordinary user.
    privileged = set() if stockade.is_root else {"bpf", "finit_module", "fsopen"}
    same = {name for name in inside if inside[name] == outside[name]}
    assert same - privileged - {"finit_module"} == {"tcp_socket"}


def test_only_named_socket_families_can_be_opened(stockade):
    listing = """
        import errno, socket
        for family in range(1, 64):
            try:
                socket.socket(family, socket.SOCK_STREAM).close()
            except OSError as error:
                if error.errno == errno.EAFNOSUPPORT:
                    continue
            print(socket.AddressFamily(family).name)
    """
    families = stockade.python(listing, ROOT).ok().stdout.split()

    assert families == ["AF_UNIX", "AF_INET", "AF_INET6", "AF_NETLINK"]


def test_the_guest_is_an_unprivileged_process_with_no_way_up(stockade):
    status = stockade.sh("cat /proc/self/status").ok().stdout
    fields = dict(line.split(":\t", 1) for line in status.splitlines())

    assert int(fields["CapEff"], 16) == int(fields["CapBnd"], 16) == 0
    assert (fields["NoNewPrivs"], fields["Seccomp"]) == ("1", "2")
    assert int(fields["SigBlk"], 16) == 0


def test_every_namespace_is_the_sandboxes_own(stockade):
    script = "cd /proc/self/ns; readlink user net mnt pid ipc uts cgroup"

    outside = stockade.host("sh", "-c", f"{script}; true").ok().stdout.split()
    inside = stockade.sh(f"{script}; true").ok().stdout.split()

    assert len(inside) == len(outside) == 7
    assert not set(inside) & set(outside)


def test_nothing_is_inherited(stockade):
    canary = new_key()
    with open(stockade.write(stockade.folder / "outside", canary)) as file:
        options = {"pass_fds": [file.fileno()], "env": {"HOST_ONLY": canary, "COPIED": "yes"}}
        script = "env; ls /proc/$$/fd | xargs echo fds; cat /proc/1/environ"

        outside = stockade.host("sh", "-c", script, **options).stdout
        inside = stockade.sh(script, "--env=COPIED", "--env=SET=a b", **options).stdout

        assert canary in outside
        assert str(file.fileno()) in outside.split("fds")[1].split()
        assert canary not in inside
        assert str(file.fileno()) not in inside.split("fds")[1].split()
        assert {"COPIED=yes", "SET=a b"} <= set(inside.splitlines())


@pytest.mark.parametrize("leak", ["--env=API_KEY_COPY={key}", "--env=OTHER", "echo {key}"])
def test_a_brokered_value_is_not_let_in_by_mistake(stockade, leak):
    key = new_key()
    leak = leak.format(key=key)
    script, flags = ("true", [leak]) if leak.startswith("--") else (leak, [])
    options = {"env": {"API_KEY": key, "OTHER": key}}

    refused = stockade.sh(script, "--secret=API_KEY@api.test", *flags, **options)

    assert refused.status == 125
    assert key not in refused.stderr + stockade.cli("audit", "--json").stdout
    stockade.sh(script, *flags, **options).ok()


def test_the_callers_streams_cannot_be_reopened(stockade):
    """Outside, a command can write to the pipe that a shell is reading its script from."""
    attempt = "sh -c 'exec 3<&0; echo echo planted | dd of=/proc/self/fd/3 oflag=nonblock'"

    def shell_output(launcher):
        feed = "printf '%s\\n' \"$0\" 'echo last' | bash"
        return stockade.host("sh", "-c", feed, f"{launcher} {attempt}").stdout.split()

    assert shell_output("") == ["last", "planted"]
    assert shell_output(" ".join(stockade.run_command("--"))) == ["last"]


def test_the_binary_cannot_be_reached_through_proc(stockade):
    stockade.write("script", "#!/proc/self/exe --version\n", 0o755)

    assert stockade.run(ROOT, "--", "./script").status == 126
    stockade.sh("head -c1 /proc/1/exe || ls /proc/1/fd/3/", ROOT).failed()
    stockade.sh("head -c1 /proc/self/exe", ROOT).ok()


@pytest.fixture(params=["default", "broker"])
def socket_guard(request, stockade):
    if request.param == "broker":
        stockade.env["STOCKADE_SOCKET_GUARD"] = "broker"


def listen_at(stockade, path, kind=socket.SOCK_STREAM):
    server = socket.socket(socket.AF_UNIX, kind)
    server.bind(str(path))
    path.chmod(0o777)
    stockade.own(path)
    if kind == socket.SOCK_STREAM:
        server.listen()
    server.setblocking(False)
    return server


CONNECT = "import socket, sys; socket.socket(socket.AF_UNIX).connect(sys.argv[1])"
SEND = "import socket as s, sys; s.socket(s.AF_UNIX, s.SOCK_DGRAM).sendto(b'canary', sys.argv[1])"


@pytest.mark.usefixtures("socket_guard")
@pytest.mark.parametrize("place", ["workspace", "read-only mount"])
def test_host_sockets_are_unreachable_even_if_made_later(stockade, place):
    folder = stockade.workspace if place == "workspace" else stockade.mkdir(stockade.folder / "ro")
    flags = [] if place == "workspace" else [f"--mount={folder}"]
    with listen_at(stockade, folder / "early") as early:
        shell = stockade.shell(ROOT, "--tool=python", *flags)
        with (
            listen_at(stockade, folder / "late") as late,
            listen_at(stockade, folder / "datagram", socket.SOCK_DGRAM) as datagram,
        ):
            shell.do(f"test -S {folder}/late && ln -s {folder}/late /tmp/link").ok()
            for path in [folder / "early", folder / "late", "/tmp/link"]:
                shell.do(f'python -c "{CONNECT}" {path}').failed()
            shell.do(f'python -c "{SEND}" {folder}/datagram').failed()

            for take in [early.accept, late.accept, lambda: datagram.recv(9)]:
                with pytest.raises(BlockingIOError):
                    take()
            stockade.host("python", "-c", CONNECT, folder / "late").ok()
            stockade.host("python", "-c", SEND, folder / "datagram").ok()
            late.accept()[0].close()
            assert datagram.recv(9) == b"canary"


@pytest.mark.usefixtures("socket_guard")
def test_the_guests_own_sockets_work(stockade, internet):
    internet.origin("site.test")
    program = r"""
        import os, socket, struct, urllib.request
        for address in ["own.sock", "/tmp/own.sock", "\0abstract"]:
            server, client = socket.socket(socket.AF_UNIX), socket.socket(socket.AF_UNIX)
            server.bind(address)
            server.listen()
            client.connect(address)
            peer = server.accept()[0].getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
            assert struct.unpack("3i", peer)[1] == os.getuid()
        print(urllib.request.urlopen("https://site.test/").status)
    """
    assert stockade.python(program, "--allow=site.test").ok().stdout == "200\n"


def test_the_hosts_abstract_sockets_and_run_folder_are_absent(stockade):
    name = f"\0stockade-test-{os.getpid()}"
    connect = f"import socket; socket.socket(socket.AF_UNIX).connect({name!r})"
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(name)
        server.listen()

        stockade.host("python", "-c", connect).ok()
        stockade.python(connect, ROOT).failed()
    assert stockade.sh("find /run /tmp -type s; ls /run").ok().stdout == ""


def test_state_in_the_workspace_is_hidden_and_cannot_be_displaced(stockade, internet):
    internet.origin("api.test")
    state = stockade.mkdir("nested") / "state"
    stockade.env["STOCKADE_HOME"] = str(state)
    stockade.set_secret("API_KEY")
    stockade.write("nested/ordinary", "visible")
    shell = stockade.shell(ROOT, "--secret=API_KEY@api.test", f"--mount={stockade.home}:/mnt/home")

    assert any(stat.S_ISSOCK(path.stat().st_mode) for path in state.rglob("*"))
    found = shell.do("find nested /mnt/home/project/nested ! -type d").ok().stdout.split()
    assert found == ["nested/ordinary", "/mnt/home/project/nested/ordinary"]
    for attempt in ["touch nested/state/x", "mv nested/state x", "mv nested x", "rm -r nested"]:
        shell.do(attempt).failed()
    shell.do("touch nested/new").ok()

    shell.wait()
    stockade.cli("audit", "verify").ok()
    assert "API_KEY" in stockade.cli("secret", "list").ok().stdout


def test_state_cannot_be_mounted(stockade):
    stockade.sh("true").ok()

    refused = stockade.sh("true", f"--mount={stockade.state}/run:/mnt/run")

    assert refused.status == 125
    assert "own state" in refused.stderr


def test_the_guest_is_never_root_on_the_host(stockade):
    shells = [stockade.shell(ROOT) for _ in range(2)]
    shells[0].do("mkdir made && touch made/file").ok()

    def host_uid(shell):
        listing = ["ps", "-o", "uid=", "--ppid", str(shell.pid)]
        return int(subprocess.check_output(listing, text=True))

    uids = [host_uid(shell) for shell in shells]
    assert 0 not in uids
    assert len(set(uids)) == (2 if stockade.is_root else 1)
    assert (stockade.workspace / "made/file").stat().st_uid == stockade.account.uid
    shells[0].do("cat /etc/shadow").failed()
    shells[0].do("cat /etc/os-release").ok()


@pytest.mark.parametrize("stockade", ["root"], indirect=True)
def test_as_root_another_users_workspace_keeps_its_owner(stockade):
    notes = stockade.write("notes", "old", 0o600)
    for path in (stockade.workspace, notes):
        os.chown(path, 43210, 43211)

    stockade.sh("echo new >> notes && touch made && ! chmod g+s made && ! chmod u+s made").ok()

    for path in (notes, stockade.workspace / "made"):
        assert (path.stat().st_uid, path.stat().st_gid) == (43210, 43211)
    assert notes.read_text() == "oldnew\n"


@pytest.mark.parametrize("stockade", ["root"], indirect=True)
def test_root_with_no_spare_uids_is_warned_and_kept_from_roots_files(stockade):
    command = stockade.run_command("--", "sh", "-c", "cat /etc/shadow | wc -c")

    result = stockade.host("unshare", "--map-root-user", *command).ok()

    assert "no spare uids" in result.stderr
    assert result.stdout == "0\n"
    stockade.host("unshare", "--map-root-user", "test", "-s", "/etc/shadow").ok()
