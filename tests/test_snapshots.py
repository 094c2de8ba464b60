"""Snapshots: what they keep, what they never hold, and what starts from them."""

import json
import shutil

import pytest

from harness import DECOY, on_each_backend, only_as
from harness.redaction import CHAT, KEY_MARK, chat, provider_key, said
from mocks.model_apis import ScriptedApis, Turn

CALL = 'curl -sSf -H "Authorization: Bearer $API_KEY" https://api.test/'


def snapshots(stockade):
    listed = json.loads(stockade.cli("snapshot", "ls", "--json").ok().stdout)
    return {snapshot["name"]: snapshot for snapshot in listed}


def restore(stockade, script, *flags, name="saved", **options):
    return stockade.cli("snapshot", "restore", name, *flags, "--", "sh", "-c", script, **options)


def save(stockade, script, *flags):
    """Leaves a snapshot `saved` of a sandbox `box` that ran the script, and returns its shell."""
    shell = stockade.shell("--name=box", *flags)
    shell.do(script).ok()
    assert stockade.cli("snapshot", "create", "box", "saved").ok().stdout == "saved\n"
    return shell


@pytest.fixture
def forks(stockade):
    """Starts clones in the background, and ends them with the test."""
    started = []

    def fork(*words):
        names = stockade.cli("snapshot", "fork", *words).ok().stdout.split()
        started.extend(names)
        return names

    yield fork
    for name in started:
        stockade.cli("kill", name)


@on_each_backend("host")
def test_files_are_kept_as_they_were_and_the_sandbox_carries_on(stockade, backend):
    script = """
        cd; mkdir -p deep/er; echo kept > deep/er/file; chmod 640 deep/er/file
        ln -s deep/er/file link; ln deep/er/file hard; echo scratch > /tmp/note
    """
    shell = save(stockade, script)
    shell.do("echo later > ~/hard").ok()
    shell.wait().ok()

    check = "cd; cat link /tmp/note; stat -c '%a %h' hard; test -O deep; echo changed > hard"
    for _ in range(2):
        assert restore(stockade, check).ok().stdout == "kept\nscratch\n640 2\n"

    assert snapshots(stockade)["saved"]["keeps"] == ("memory" if backend == "vm" else "disk")
    stockade.recorded(rule="snapshot.create", sandbox="box")
    assert stockade.audit(rule="sandbox.start")[-1]["detail"]["snapshot"] == "saved"


@on_each_backend()
def test_changes_to_the_image_are_kept_and_it_cannot_be_removed_meanwhile(stockade, backend):
    script = """
        sudo sh -c 'rm /etc/debian_version; rm -r /etc/skel; mkdir /etc/skel; touch /etc/skel/new
        install -o 7 -g 8 -m 4750 /usr/bin/id /opt/id'
    """
    save(stockade, script).wait().ok()
    image = snapshots(stockade)["saved"]["image"]

    check = "test ! -e /etc/debian_version && ls -A /etc/skel && stat -c '%u %g %a' /opt/id"
    assert restore(stockade, check).ok().stdout == "new\n7 8 4750\n"
    assert "snapshot saved" in stockade.cli("image", "rm", image).failed().stderr

    stockade.cli("snapshot", "rm", "saved").ok()
    assert snapshots(stockade) == {}
    [base] = json.loads(stockade.cli("image", "ls", "--json").ok().stdout)
    assert (base["names"], base["pinned_by"]) == (["base"], [])


@on_each_backend("host")
def test_the_policy_and_the_ca_are_kept_and_no_key_is(stockade, internet, backend):
    api, other = internet.origin("api.test"), internet.origin("other.test")
    key = stockade.set_secret("API_KEY")
    policy = stockade.policy("[[secrets]]\nenv = 'API_KEY'\nhosts = ['api.test']\n")
    save(stockade, f"{CALL} && cp $SSL_CERT_FILE ~/old.pem", policy, "--env=A=b").wait().ok()
    stockade.policy("[network]\nallow = ['other.test']\n")

    result = restore(stockade, f"echo $A $API_KEY; {CALL} --cacert ~/old.pem -o /dev/null")

    assert result.ok().stdout == f"b {DECOY}\n"
    assert [key in request for request in api.requests] == [True, True]
    restore(stockade, "curl -sS https://other.test/").failed()
    assert other.connections == 0
    folder = stockade.state / "snapshots/saved"
    stockade.host("grep", "-rqzF", key, folder).failed()
    stockade.host("grep", "-qaE", "PRIVATE KEY|api.test", folder / "sealed").failed()
    # The control: the same search finds what the sandbox did hold.
    if backend != "image":
        stockade.host("grep", "-rqzF", "BEGIN CERTIFICATE", folder).ok()


@only_as("user")
def test_what_was_withdrawn_before_or_since_stays_withdrawn(stockade, internet, forks):
    names = ["before", "since", "snapshot", "api", "kept"]
    for name in names:
        internet.origin(f"{name}.test")
    stockade.set_secret("API_KEY")
    allowed = [f"--allow={name}.test" for name in names if name != "api"]
    shell = stockade.shell("--name=box", "--secret=API_KEY@api.test", *allowed)
    script = f"for n in {' '.join(names)}; do curl -sfo /dev/null https://$n.test/ && echo $n; done"

    stockade.cli("withdraw", "box", "before.test").ok()
    stockade.cli("snapshot", "create", "box", "saved").ok()
    assert restore(stockade, script).ok().stdout.split() == names[1:]

    stockade.cli("withdraw", "box", "since.test").ok()
    shell.wait().ok()
    assert stockade.cli("withdraw", "saved", "not a host!").status == 2
    stockade.cli("withdraw", "saved", "snapshot.test").ok()
    stockade.cli("secret", "rm", "API_KEY").ok()
    result = restore(stockade, script, env={"API_KEY": "from-the-shell"}).ok()
    assert result.stdout.split() == ["kept"]
    assert "API_KEY has been removed from the vault" in result.stderr

    [clone] = forks("saved")
    stockade.cli("snapshot", "create", clone, "later").ok()
    stockade.cli("snapshot", "rm", "saved").ok()
    result = restore(stockade, script, name="later", env={"API_KEY": "from-the-shell"})
    assert result.ok().stdout.split() == ["kept"]


@on_each_backend("host")
def test_forks_are_independent_and_leave_the_host_alone(stockade, backend, forks):
    save(stockade, "echo start > ~/file")

    first, second = forks("saved", "--count=2", "--name=clone")

    def inside(name, script):
        return stockade.cli("exec", name, "sh", "-c", script).stdout

    inside(first, "echo first >> ~/file; touch made")
    identity = "cat /proc/sys/kernel/hostname; echo $STOCKADE_SANDBOX; cat ~/file"
    assert inside(first, identity) == "clone-1\nclone-1\nstart\nfirst\n"
    assert inside(second, identity) == "clone-2\nclone-2\nstart\n"
    stockade.cli("snapshot", "rm", "saved").ok()
    assert inside(second, "cat ~/file") == "start\n"
    stockade.cli("kill", first).ok()
    assert not (stockade.workspace / "made").exists()
    stockade.cli("audit", "verify").ok()


@only_as("user")
def test_a_running_sandbox_can_be_forked_with_a_command(stockade):
    stockade.shell("--name=box").do("echo hello > ~/file").ok()

    result = stockade.cli("snapshot", "fork", "box", "-n3", "--", "sh", "-c", "cat ~/file; exit 3")

    assert (result.status, result.stdout) == (3, "hello\n" * 3)
    assert "disk only" in result.stderr
    assert list(snapshots(stockade)) == ["box-1"]


@only_as("user")
def test_with_no_command_the_first_one_runs_again(stockade):
    running = stockade.start("--name=box", "sh", "-c", "echo x >> ~/runs; wc -l < ~/runs; cat")
    running.expect("1")
    stockade.cli("snapshot", "create", "box").ok()

    assert stockade.cli("snapshot", "restore", "box-1").ok().stdout == "2\n"


@only_as("user")
def test_mistakes_and_damage_are_named_with_their_remedy(stockade):
    shell = save(stockade, "true")
    shell.do("truncate -s 1T /tmp/hole").ok()
    folder = stockade.state / "snapshots"

    for words, remedy in [
        (["create", "box", "saved"], "snapshot rm saved"),
        (["create", "box", "../up"], "not a path"),
        (["create", "box"], "sparse files"),
        (["create", "nothing"], "stockade ps"),
        (["rm", ".."], "snapshot ls"),
        (["fork", "nothing"], "no snapshot"),
    ]:
        result = stockade.cli("snapshot", *words)
        assert (result.status, remedy in result.stderr) == (2, True), result

    other_key = {"STOCKADE_VAULT_KEY": "k" * 64}
    assert "another vault key" in restore(stockade, "true", env=other_key).stderr
    shutil.copytree(folder / "saved", folder / "newer")
    (folder / "newer/snapshot.json").write_text('{"version": 999}')
    assert "Upgrade Stockade" in restore(stockade, "true", name="newer").stderr
    restore(stockade, "true").ok()
    sealed = folder / "saved/sealed"
    sealed.write_bytes(sealed.read_bytes()[:-1])
    assert "damaged" in restore(stockade, "true").stderr
    stockade.cli("snapshot", "rm", "saved").ok()


@only_as("user")
def test_placeholders_keep_their_meaning_and_their_values_stay_sealed(stockade, internet):
    model, key = internet.origin("model.test"), provider_key()
    model.handler = ScriptedApis(lambda _: Turn(KEY_MARK))

    def ask(text):
        return f"curl -sSf --json '{json.dumps(chat(text))}' {CHAT}"

    save(stockade, ask(key), "--allow=model.test").wait().ok()

    assert key in restore(stockade, ask("go on")).ok().stdout
    assert list(map(said, model.requests)) == [KEY_MARK, "go on"]
    files = [path for path in stockade.state.rglob("*") if path.is_file()]
    assert not any(key.encode() in path.read_bytes() for path in files)
