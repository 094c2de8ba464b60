"""Review mode: the agent's changes wait in a layer until they are applied or discarded."""

import json
import os
import shutil
import signal
from pathlib import Path

import pytest

from harness import new_key, on_each_backend, only_as, wait_until
from harness.aftermath import picture
from harness.http import curl
from harness.review import changes, host_sh, make_repository, read

each_layer = pytest.mark.parametrize("layer", ["--review-layer=auto", "--review-layer=copy"])
FILES = ["edited", "gone", "tool", "to-folder", "old/deep/file", "dropped/a", "remade/a"]
EVERY_CHANGE = r"""
    set -e
    echo more >> edited; rm gone; chmod +x tool; ln -s edited link; printf 'a\0b' > binary
    rm to-folder; mkdir to-folder empty; echo inside > to-folder/file
    rm -r dropped remade; mkdir remade; echo fresh > remade/b
    python3 -c 'import os; os.rename("old", "new")'
    mkdir -p target/debug; for n in 1 2 3; do echo $n > target/debug/out$n; done
"""


@pytest.fixture(autouse=True)
def _review(stockade):
    stockade.use_review()


def statuses(stockade, *words) -> dict[str, str]:
    return {path: change["status"] for path, change in changes(stockade, *words).items()}


def leftovers(stockade) -> list[Path]:
    return list(stockade.state.glob("reviews/*"))


def check_every_change_arrives(stockade, *flags):
    for name in FILES:
        stockade.write(name, f"{name}\n")
    before, twin = picture(stockade.workspace), stockade.folder / "twin"
    host_sh(stockade, f"cp -a . {twin}; cd {twin}; {EVERY_CHANGE}")

    told = stockade.sh(EVERY_CHANGE, *flags).ok().stderr

    assert picture(stockade.workspace) == before
    for line in ["M edited", "D gone", "R old/deep/file -> new/deep/file", "target/  (3 files"]:
        assert line in told
    assert "out1" not in told
    # The next run sees them, and its own changes join them.
    check = "cat edited new/deep/file; ls remade; test ! -e gone -a ! -e old && rm binary link"
    again = stockade.sh(f"{check}; printf 'c\\0' > binary; ln -s tool link", "--continue", *flags)
    assert again.ok().stdout == "edited\nmore\nold/deep/file\nb\n"
    host_sh(stockade, f"cd {twin}; printf 'c\\0' > binary; ln -sf tool link")
    assert picture(stockade.workspace) == before

    stockade.cli("apply").ok()

    assert picture(stockade.workspace) == picture(twin)
    assert {path.lstat().st_uid for path in stockade.workspace.rglob("*")} == {stockade.account.uid}
    assert leftovers(stockade) == []


@on_each_backend("host")
def test_every_kind_of_change_waits_and_then_arrives(stockade, backend):
    check_every_change_arrives(stockade)


def test_the_same_holds_on_a_copy(stockade):
    check_every_change_arrives(stockade, "--review-layer=copy")


@only_as("user")
def test_a_run_that_changes_nothing_leaves_nothing(stockade):
    make_repository(stockade)
    data = stockade.mkdir(stockade.folder / "data")
    script = "touch src/main.c; : >> src/main.c; echo a > b; rm b; git status --short"

    result = stockade.sh(script, f"--mount={data}:{stockade.workspace}/deep/data").ok()

    assert "change" not in result.stderr
    assert stockade.sh("true", "--mount=/missing").status == 125
    assert leftovers(stockade) == []
    assert stockade.cli("diff").ok().stdout == ""
    assert stockade.cli("apply").status == 2


@only_as("user")
def test_the_diff_is_a_patch_and_is_safe_on_a_terminal(stockade):
    stockade.write("a file", "one\ntwo\nthree\n")
    stockade.write("moved", "same\n")
    script = r"""
        sed -i s/two/2/ 'a file'; mv moved there; printf 'tab\t\\n\033[2J' > "$(printf 'b\033]0;x')"
    """
    assert "\x1b" not in stockade.sh(script).ok().stderr

    patch = stockade.cli("diff").ok().stdout
    assert "@@ -1,3 +1,3 @@\n one\n-two\n+2\n three\n" in patch
    twin = stockade.folder / "twin"
    host_sh(stockade, f"cp -a . {twin}; cd {twin}; git apply", input=patch)
    assert "3 changes, +2 -1" in stockade.cli("diff", "--stat").stdout
    assert changes(stockade, "--", "there")["there"]["from"] == "moved"

    for env, is_coloured in [({}, True), ({"NO_COLOR": "1"}, False)]:
        terminal = stockade.host_terminal(stockade.binary, "diff", env=env)
        terminal.expect("rename to there")
        shown = terminal.screen.text
        assert ("\x1b[32m+2" in shown, "\x1b" in shown) == (is_coloured, is_coloured)
        assert "+tab\t\\n\\u{1b}[2J" in shown
        assert "\x1b]" not in shown
    stockade.cli("apply").ok()
    assert picture(stockade.workspace) == picture(twin)


@only_as("user")
def test_chosen_paths_are_applied_or_discarded(stockade):
    stockade.sh("mkdir a b; echo 1 | tee a/one a/two b/three top", "--name=first").ok()
    assert "--continue" in stockade.sh("test ! -e top && touch other", "--name=second").ok().stderr
    listed = json.loads(stockade.cli("diff", "--list", "--json").stdout)
    assert [run["name"] for run in listed] == ["first", "second"]
    stockade.cli("discard").ok()

    stockade.cli("apply", "--", "a/one").ok()
    stockade.cli("apply", "--", "two", "../top", cwd=stockade.workspace / "a").ok()
    for words, remedy in [(["--", "nothing"], "--stat"), (["second"], "--list"), (["a"], "`--`")]:
        refused = stockade.cli("apply", *words)
        assert (refused.status, remedy in refused.stderr) == (2, True), refused
    assert statuses(stockade) == {"b/three": "added"}
    stockade.cli("discard", "first", "--", "b", cwd=stockade.folder).ok()

    assert sorted(picture(stockade.workspace)) == ["a", "a/one", "a/two", "top"]
    assert leftovers(stockade) == []
    assert stockade.recorded(rule="review.apply")["detail"]["run"] == "first"


@only_as("user")
def test_a_terminal_is_offered_the_changes(stockade):
    for answers, name in [(["d", "y"], "applied"), (["discard"], "dropped"), ([""], "kept")]:
        terminal = stockade.terminal("--", "sh", "-c", f"echo hello > {name}")
        for answer in answers:
            terminal.expect(r"Apply these changes\? ")
            terminal.send(f"{answer}\n")
        assert terminal.wait() == 0
        assert ("+hello" in terminal.screen.text) == ("d" in answers)

    assert os.listdir(stockade.workspace) == ["applied"]
    assert statuses(stockade) == {"kept": "added"}


@only_as("user")
def test_scripts_apply_only_after_success(stockade):
    assert stockade.sh("touch failed; exit 3", "--apply").status == 3
    told = stockade.sh("touch made .envrc", stockade.policy("sandbox.apply = true"), "-q").ok()
    assert (os.listdir(stockade.workspace), "flagged: .envrc" in told.stderr) == (["made"], True)

    shell = stockade.shell("--apply")
    shell.do("echo agent > made").ok()
    stockade.write("made", "user")
    assert (shell.wait().status, read(stockade, "made")) == (125, "user")


@only_as("user")
@each_layer
def test_what_the_user_changed_meanwhile_is_never_overwritten(stockade, layer):
    lines = "".join(f"{number}\n" for number in range(9))
    for name in ["during", "after", "deleted", "removed", "calm", "folder/old", "a/f", "b/f"]:
        stockade.write(name, lines + name)
    shell = stockade.shell(layer)
    shell.do("sed -i 1s/0/agent/ during after removed calm a/f; echo agent > both").ok()
    shell.do("rm -r deleted folder").ok()
    stockade.write("seen", "")
    if "auto" in layer:
        wait_until(lambda: shell.do("test -e seen").status == 0, "the workspace to be watched")
        shell.do("test ! -e later").ok()
        stockade.write("later", "")
        wait_until(lambda: shell.do("test -e later").status == 0, "the workspace to be watched")
    for name in ["during", "deleted", "both", "folder/added"]:
        stockade.write(name, "user")
    host_sh(stockade, "rm removed; mv a c; mv b a")
    shell.wait().ok()
    host_sh(stockade, "sed -i s/8/user/ after")
    before = picture(stockade.workspace)

    conflicts = {path for path, change in changes(stockade).items() if change["conflict"]}
    result = stockade.cli("apply")

    assert conflicts - {"folder/added"} == {"during", "after", "deleted", "removed", "both", "a/f"}
    assert (result.status, "during: you changed it too" in result.stderr) == (1, True)
    now = picture(stockade.workspace)
    assert {name for name in before | now if now.get(name) != before.get(name)} == {
        "calm",
        "folder/old",
    }
    # The base was kept, so the diff holds only the agent's edit, and can be merged.
    host_sh(stockade, "git apply", input=stockade.cli("diff", "--", "after").stdout)
    assert read(stockade, "after").split()[::8] == ["agent", "user"]


def test_the_agent_sees_the_users_edits(stockade):
    stockade.write("src/saved", "old")
    stockade.write("src/gone", "old")
    shell = stockade.shell()
    shell.do("cd src").ok()
    for version in ["second", "third"]:
        shell.do("cat saved; test ! -e " + version).ok()
        # As an editor saves.
        stockade.write("src/.draft", version).rename(stockade.workspace / "src/saved")
        stockade.write(f"src/{version}", "")
        wait_until(lambda v=version: shell.do(f"cat saved {v}").stdout == v, "the edit to show")
    shell.wait().ok()
    assert leftovers(stockade) == []


@only_as("user")
def test_apply_follows_no_link_out_of_the_workspace(stockade):
    outside = stockade.write(stockade.folder / "outside/file", "untouched")
    stockade.write("swapped/file", "untouched")
    host_sh(stockade, f"ln -s {outside.parent} door")
    script = f"rm door; mkdir door; echo canary | tee door/file swapped/file; ln -s {outside} out"
    stockade.sh(script).ok()
    host_sh(stockade, f"rm -r swapped; ln -s {outside.parent} swapped")

    result = stockade.cli("apply")

    assert (result.status, "out may point out" in result.stderr) == (1, True)
    assert picture(outside.parent) == {"file": (0o644, b"untouched")}
    assert read(stockade, "door/file") == "canary\n"


@only_as("user")
def test_an_interrupted_apply_can_be_run_again(stockade):
    stockade.write("z-gone", "old")
    stockade.sh("mkdir a; echo new > a/first; head -c 200000 /dev/zero > b-large; rm z-gone").ok()

    # The kernel kills it in the middle of the large file.
    cut = stockade.host("prlimit", "--fsize=100000", "--core=0", stockade.binary, "apply")

    assert cut.status == -signal.SIGXFSZ
    assert (read(stockade, "a/first"), read(stockade, "z-gone")) == ("new\n", "old")
    stockade.cli("apply").ok()
    assert sorted(picture(stockade.workspace)) == ["a", "a/first", "b-large"]
    assert (stockade.workspace / "b-large").stat().st_size == 200000


@pytest.mark.parametrize(
    ("stockade", "backend"), [("root", "host"), ("user", "host"), ("user", "vm")], indirect=True
)
def test_changes_survive_a_crash(stockade, backend):
    stockade.write("gone", "old")
    shell = stockade.shell("--name=box")
    shell.do("echo work > result; rm gone").ok()
    expected = {"gone": "deleted", "result": "added"}
    wait_until(lambda: statuses(stockade, "box") == expected, "the running sandbox's changes")
    assert "still running" in stockade.cli("apply").stderr

    shell.signal(signal.SIGKILL)
    shell.wait()
    # A reboot leaves nothing but these files.
    moved = stockade.mkdir(stockade.folder / "moved-state")
    (stockade.state / "reviews").rename(moved / "reviews")

    stockade.cli("apply", env={"STOCKADE_HOME": str(moved)}).ok()
    assert picture(stockade.workspace) == {"result": (0o644, b"work\n")}


def test_folders_can_be_renamed_in_one_call(stockade):
    make_repository(stockade)
    stockade.write("a/closed/file", "a")
    (stockade.workspace / "a/closed").chmod(0o555)
    stockade.write("b/file", "b")
    stockade.write("holder/file", "kept")
    fixed = stockade.write("holder/fixed/file", "fixed").parent
    script = """
        import ctypes, os, subprocess
        subprocess.run(["git", "mv", "src", "lib"], check=True)
        assert ctypes.CDLL(None).renameat2(-100, b"a", -100, b"b", 2) == 0
        try:
            os.rename("holder", "elsewhere")
        except OSError as error:
            print(error.strerror, sorted(os.listdir("holder")))
    """
    policy = stockade.policy("[audit]\nfiles = false\nprocesses = false")

    result = stockade.python(script, policy, f"--mount={fixed}").ok()

    assert result.stdout == "Invalid cross-device link ['file', 'fixed']\n"
    moves = {
        change["from"]: path for path, change in changes(stockade).items() if ".git" not in path
    }
    assert moves == {
        "src/main.c": "lib/main.c",
        "a/closed/file": "b/closed/file",
        "b/file": "a/file",
    }
    stockade.cli("apply").ok()
    assert host_sh(stockade, "git status --short lib src") == "R  src/main.c -> lib/main.c\n"


@only_as("user")
@pytest.mark.parametrize("spread", ["few", "deep", "most"])
def test_files_of_another_group_can_be_written(stockade, spread):
    folder = "a/b/shared" if spread == "deep" else "shared"
    for number in range({"few": 0, "deep": 1100, "most": 40}[spread]):
        stockade.write(f"file{number}", "")
    stockade.write(f"{folder}/own/file", "old\n")
    foreign = [stockade.write(f"{folder}/file", "old\n"), stockade.workspace / folder]
    for path in stockade.workspace.rglob("*") if spread == "most" else foreign:
        os.chown(path, -1, 4242)
    shell = stockade.shell()

    # In a large workspace they are found just after the start.
    wait_until(lambda: shell.do(f": >> {folder}/own/file; touch {folder}/file").status == 0, "it")
    shell.do(f"cd {folder}; echo new | tee -a file own/file added").ok()

    assert ("works on a copy" in shell.wait().ok().stderr) == (spread == "most")
    assert len(changes(stockade)) == 3
    stockade.cli("apply").ok()
    assert read(stockade, f"{folder}/file") == read(stockade, f"{folder}/own/file") == "old\nnew\n"


@only_as("user")
def test_a_workspace_with_a_mount_in_it_is_copied(stockade, machine):
    with machine.small_disk(stockade.mkdir("cache"), "1m"):
        stockade.write("cache/file", "old\n")
        told = stockade.sh("echo new >> cache/file").ok().stderr
        assert ("mounted in it" in told, read(stockade, "cache/file")) == (True, "old\n")
        stockade.cli("apply").ok()
        assert read(stockade, "cache/file") == "old\nnew\n"


@only_as("user")
def test_closed_files_and_those_of_the_guests_root_arrive(stockade):
    stockade.add_base_image()
    script = (
        "sudo sh -c 'umask 77; mkdir rooted; echo a > rooted/file'; echo b > shut; chmod 0 shut"
    )
    stockade.sh(script, "--image=base", "--isolation=namespace", "--apply").ok()
    assert (read(stockade, "rooted/file"), read(stockade, "shut")) == ("a\n", "b\n")
    assert leftovers(stockade) == []


@only_as("user")
@each_layer
def test_stockades_state_in_the_workspace_stays_hidden(stockade, layer):
    stockade.set_secret("API_KEY")
    script = "cat state/vault.key; mv state stolen; echo new >> beside"
    for flags in [[], ["--continue"]]:
        result = stockade.sh(script, layer, "--workspace=.", *flags, cwd=stockade.folder)
        assert result.ok().stdout == ""
    assert statuses(stockade) == {"beside": "added"}


@only_as("user")
@each_layer
def test_secrets_that_the_agent_writes_are_learned(stockade, internet, layer):
    internet.origin("site.test")
    key = new_key()
    shell = stockade.shell("--allow=site.test", layer)
    assert curl(shell, "--data-binary", key, "https://site.test/").status == 200
    shell.do(f"mkdir app; echo DB_PASSWORD={key} > app/.env").ok()
    assert curl(shell, "--data-binary", key, "https://site.test/").status == 403


@only_as("user")
def test_each_fork_has_changes_of_its_own(stockade):
    stockade.shell("--name=box", "--workspace-mode=direct")
    script = "echo $STOCKADE_SANDBOX > result"
    stockade.cli("snapshot", "fork", "box", "-n2", "--name=try", "--", "sh", "-c", script).ok()
    assert os.listdir(stockade.workspace) == []
    stockade.cli("apply", "try-2").ok()
    assert read(stockade, "result") == "try-2\n"
    assert changes(stockade, "try-1")["result"]["conflict"]


@only_as("root")
def test_the_first_stored_format_opens_and_a_newer_one_is_refused(stockade):
    folder = stockade.state / "reviews/run-old"
    shutil.copytree(Path(__file__).parent / "fixtures/review-v1", folder)
    for name in ["review.json", "changes.json"]:
        text = (folder / name).read_text()
        text = text.replace('"WORKSPACE_BYTES"', json.dumps(list(bytes(stockade.workspace))))
        (folder / name).write_text(text.replace("WORKSPACE", str(stockade.workspace)))
    stockade.write("edited", "old\n")
    stockade.write("gone", "old\n")

    for name in ["review.json", "changes.json"]:
        stored = (folder / name).read_text()
        (folder / name).write_text(json.dumps(json.loads(stored) | {"version": 2}))
        assert "newer Stockade" in stockade.cli("discard").stderr
        (folder / name).write_text(stored)

    stockade.cli("apply", "stored").ok()
    assert picture(stockade.workspace) == {"edited": (0o644, b"new\n"), "link": ("link", "edited")}
