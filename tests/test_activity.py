"""`process` and `file` events: what a sandbox ran, changed and read."""

import os

import pytest

from harness import new_key, on_each_backend, only_as

WORK = """
    key=$(sed -n 's/^DB_PASSWORD=//p' .env)
    cat notes notes link > /dev/null
    cat missing 2> /dev/null
    /bin/echo "$key" "two words" > /dev/null
    ./script.sh
    ./notes 2> /dev/null
    no-such-program 2> /dev/null

    echo a > new; echo b >> new
    (cd sub; echo a >> ../sub/./edit)
    echo a > /proc/self/cwd/by-proc
    echo a > dangling
    echo a > "$(printf 'odd\\377')"
    touch "named-$key"
    rm old; rm -f missing
    mv before after
    chmod +x tool
    ln -s notes new-link
    echo a > /tmp/scratch
    echo a > ~/.netrc; cat ~/.netrc > /dev/null
    echo a > ~/plain; cat ~/plain > /dev/null
    (echo a > /mnt/ro/file; echo a > locked; cat /etc/shadow) 2> /dev/null
    echo "$HOME $$"
"""


def files(stockade, **wanted) -> list[tuple[str, str]]:
    """Each `file` event's rule and path, relative if it is in the workspace."""
    events = stockade.audit(kind="file", verdict="allow", **wanted)
    return sorted((e["rule"], e["path"].removeprefix(f"{stockade.workspace}/")) for e in events)


def commands(stockade, **wanted) -> list[list[str]]:
    events = stockade.audit(rule="process.start", **wanted)
    return [event["detail"]["command"] for event in events]


@on_each_backend("host")
def test_programs_changes_and_reads_are_listed_once_in_review_mode(stockade, backend):
    stockade.use_review()
    check_the_record_of_some_work(stockade, backend)
    assert (stockade.workspace / "old").exists()


def test_programs_changes_and_reads_are_listed_once_in_direct_mode(stockade):
    check_the_record_of_some_work(stockade, "host")
    assert not (stockade.workspace / "old").exists()


def check_the_record_of_some_work(stockade, backend):
    key = new_key()
    stockade.write(".env", f"DB_PASSWORD={key}\n")
    for name in ["notes", "sub/edit", "old", "before", "tool", "untouched"]:
        stockade.write(name, "text\n")
    stockade.write("locked", "text\n", 0o444)
    stockade.write("script.sh", "#!/bin/sh\n", 0o755)
    for link, target in {"link": "notes", "dangling": "sub/target"}.items():
        os.symlink(target, stockade.workspace / link)
        stockade.own(stockade.workspace / link)
    mount = stockade.write(stockade.folder / "ro/file", "text\n").parent

    result = stockade.sh(WORK, "--trace-reads", f"--mount={mount}:/mnt/ro").ok()

    home, shell = result.stdout.split()
    read = [".env", "notes", "script.sh", f"{home}/.netrc"]
    made = ["new", "by-proc", "sub/target", "odd\\xff", "named-[KNOWN_SECRET]", "new-link"]
    assert files(stockade) == sorted(
        [
            *(("file.read", path) for path in read),
            *(("file.create", path) for path in [*made, f"{home}/.netrc", f"{home}/plain"]),
            ("file.write", "sub/edit"),
            ("file.delete", "old"),
            ("file.rename", "after"),
            ("file.mode", "tool"),
        ]
    )
    assert stockade.recorded(rule="file.rename")["detail"]["from"] == f"{stockade.workspace}/before"
    reads = {e["path"].rpartition("/")[2]: e["detail"] for e in stockade.audit(rule="file.read")}
    assert {name for name in reads if reads[name].get("credential")} == {".env", ".netrc"}
    assert stockade.recorded(rule="file.create")["detail"]["pid"] == int(shell)

    started = " ".join(command[0] for command in commands(stockade))
    assert started == "sh sed cat cat /bin/echo ./script.sh touch rm rm mv chmod ln cat cat cat"
    echo = stockade.recorded(rule="process.start", path="/usr/bin/echo")["detail"]
    assert echo["command"] == ["/bin/echo", "[KNOWN_SECRET]", "two words"]
    assert (echo["parent"], echo["folder"]) == (int(shell), str(stockade.workspace))
    assert key not in stockade.cli("audit", "--json").ok().stdout

    for kind in ["process", "file"]:
        lines = stockade.cli("audit", f"--kind={kind}").ok().stdout.splitlines()
        assert {"(guest-reported)" in line for line in lines} == {backend == "vm"}
        marks = {event["detail"].get("guest_reported") for event in stockade.audit(kind=kind)}
        assert marks == {True if backend == "vm" else None}
    assert not stockade.audit(verdict="flag")
    stockade.cli("audit", "verify").ok()


@only_as("user")
@pytest.mark.parametrize(
    ("settings", "rules"),
    [
        ("", {"process.start", "file.create"}),
        ("processes = false\nfiles = false", set()),
        ("processes = false\nfiles = false\nreads = true", {"file.read"}),
    ],
    ids=["default", "off", "reads"],
)
def test_each_sort_has_its_switch(stockade, settings, rules):
    stockade.write("notes", "text\n")

    stockade.sh("cat notes > copy", stockade.policy(f"[audit]\n{settings}")).ok()

    assert {e["rule"] for e in stockade.audit() if e["kind"] in ("process", "file")} == rules
    assert (stockade.workspace / "copy").read_text() == "text\n"


@only_as("user")
def test_a_flood_is_counted_and_hides_neither_requests_nor_other_sorts(stockade, internet):
    internet.origin("site.test")
    stockade.write(".netrc", "text\n")
    script = """
        for n in $(seq 30); do echo > ~/junk$n; /bin/true; done
        echo > wanted; read line < .netrc; curl -sSf https://site.test/after
    """

    policy = stockade.policy("[audit]\nmax_events = 10\nreads = true")
    result = stockade.sh(script, policy, "--allow=site.test").ok()

    assert len(commands(stockade)) == stockade.recorded(rule="process.limit")["detail"]["listed"]
    assert stockade.recorded(rule="process.unlisted")["detail"]["count"] == 33 - 10
    assert stockade.recorded(rule="file.limit")["detail"]["sort"] == "changes to other files"
    assert stockade.recorded(rule="file.unlisted")["detail"]["count"] == 20
    assert "the log lacks 23 program starts" in result.stderr
    assert ("file.create", "wanted") in files(stockade)
    read, request = stockade.recorded(rule="file.read"), stockade.recorded(path="/after")
    assert read["seq"] < request["seq"]


@only_as("user")
def test_long_arguments_threads_and_nameless_programs_are_listed(stockade):
    key = stockade.set_secret("API_KEY")
    stockade.write("found", key)
    code = """
        import os, pathlib, subprocess, threading
        subprocess.run(["true", open("found").read(), *["x" * 100_000] * 3])
        thread = threading.Thread(target=pathlib.Path("by-thread").touch)
        thread.start(); thread.join()
        os.close(os.open("by-folder", os.O_CREAT, dir_fd=os.open(".", os.O_RDONLY)))
        print(os.getpid(), flush=True)
        memory = os.memfd_create("hidden")
        os.write(memory, open("/usr/bin/true", "rb").read())
        os.execve(memory, ["true", "from memory"], {})
    """

    pid = int(stockade.python(code, "--secret=API_KEY@api.test").ok().stdout)

    long = stockade.recorded(path="/usr/bin/true")["detail"]
    assert (long["truncated"], long["command"][1]) == (True, "*" * len(key))
    assert len(" ".join(long["command"])) == 8192
    assert commands(stockade, path="/memfd:hidden (deleted)") == [["true", "from memory"]]
    for name in ["by-thread", "by-folder"]:
        assert stockade.recorded(path=f"{stockade.workspace}/{name}")["detail"]["pid"] == pid


@only_as("user")
def test_what_policy_redacts_is_masked_in_arguments_and_names(stockade):
    script = "/bin/true -H 'X-Api-Key: guessable' ada@mail.test kept; : > ada@mail.test"

    stockade.run(stockade.policy('redact.types = ["email"]'), "--", "sh", input=script).ok()

    masked = ["/bin/true", "-H", "X-Api-Key: [REDACTED]", "[EMAIL_REDACTED]", "kept"]
    assert commands(stockade) == [["sh"], masked]
    assert files(stockade) == [("file.create", "[EMAIL_REDACTED]")]


@only_as("user")
def test_other_users_of_an_image_are_traced_and_events_come_while_it_runs(stockade):
    stockade.add_base_image()
    shell = stockade.shell("--image=base", "--isolation=namespace", "--trace-reads")

    shell.do("sudo sh -c 'echo a > /etc/cron-job; echo a > /root/x; wc /etc/shadow'").ok()

    assert stockade.wait_for_event(rule="file.read", path="/etc/shadow")["detail"]["credential"]
    stockade.recorded(rule="file.create", path="/etc/cron-job")
    assert stockade.recorded(path="/root/x")["detail"]["unverified"]
    assert ["wc", "/etc/shadow"] in commands(stockade)


@only_as("user")
def test_a_policy_that_records_less_says_so_and_a_wrong_limit_is_refused(stockade):
    file = stockade.write("quiet.toml", "[audit]\nfiles = false\n")
    assert "files that change are NOT recorded" in stockade.cli("policy", "check", file).ok().stdout

    for setting in ["max_events = 0", "capture_limit = 100"]:
        result = stockade.run(stockade.policy(f"[audit]\n{setting}"), "--", "true")
        assert (result.status, f"`{setting.split()[0]}` is a" in result.stderr) == (125, True)


@on_each_backend("host")
def test_a_child_that_exits_does_not_interrupt_a_shells_traced_call(stockade, backend):
    racing = "dash -c ': & : & : & exec /bin/true' || echo interrupted"
    waiting = "trap 'echo told' CHLD; /bin/true & wait; echo done"

    result = stockade.sh(f"for n in $(seq 60); do {racing}; done; {waiting}").ok()

    assert result.stdout == "told\ndone\n"
    assert commands(stockade).count(["/bin/true"]) == 61
