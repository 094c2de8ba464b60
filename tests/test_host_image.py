"""What a sandbox sees of the host's files."""

import shutil
import sys

import pytest

from harness import only_as


def test_home_and_tmp_are_fresh_and_the_system_is_read_only(stockade):
    stockade.write(stockade.home / ".ssh/id_ed25519", "canary")
    stockade.write(stockade.folder / "beside", "canary")
    script = f"ls -A ~; test ! -e {stockade.folder}/beside && touch ~/made /tmp/made /dev/shm/made"

    for _ in range(2):
        assert stockade.sh(f"test ! -e /tmp/made && {script}").ok().stdout == "project\n"

    assert not (stockade.home / "made").exists()
    for path in ["/usr/made", "/etc/made", "/made", "/etc/hosts", "/proc/sys/kernel/hostname"]:
        stockade.sh(f"echo x > {path}", "--user=root").failed()


def test_writes_reach_the_workspace_unless_it_is_read_only(stockade):
    stockade.write("old", "text")
    edit = "mkdir -p a && cp old a/new && mv a/new a/../moved"

    stockade.sh(f"cat old && {edit}", "--workspace-mode=readonly").failed()
    assert [path.name for path in stockade.workspace.iterdir()] == ["old"]

    stockade.sh(edit, "--workspace-mode=direct").ok()
    assert (stockade.workspace / "moved").read_text() == "text"


def test_the_command_starts_where_the_user_stands(stockade):
    below = stockade.mkdir("src")
    flag = f"--workspace={stockade.workspace}"

    assert stockade.sh("pwd", flag, cwd=below).ok().stdout == f"{below}\n"
    assert stockade.sh("pwd", flag, cwd=stockade.folder).ok().stdout == f"{stockade.workspace}\n"


@pytest.mark.parametrize("place", ["home", "above home", "/"])
def test_a_wide_folder_is_not_an_implicit_workspace(stockade, place):
    folder = {"home": stockade.home, "above home": stockade.folder, "/": "/"}[place]

    refused = stockade.sh("true", cwd=folder)

    assert refused.status == 125
    assert "--workspace" in refused.stderr
    stockade.sh("test -d project", f"--workspace={stockade.home}", cwd=folder).ok()


def test_mounts_are_read_only_unless_asked(stockade):
    data = stockade.write(stockade.folder / "data/file", "text").parent

    assert stockade.sh(f"cat {data}/file", f"--mount={data}").ok().stdout == "text"
    stockade.sh("touch /data/new", f"--mount={data}:/data").failed()
    stockade.sh("echo more >> /one", f"--mount={data}/file:/one:rw").ok()

    assert [path.read_text() for path in data.iterdir()] == ["textmore\n"]


@only_as("user")
def test_a_mount_that_cannot_be_made_is_explained(stockade):
    source = stockade.write(stockade.folder / "data/file", "canary").parent

    refused = stockade.run(f"--mount={source}:/usr/share/absent", "--", "true")

    assert refused.status == 125
    assert "set up /usr/share/absent in the sandbox" in refused.stderr
    assert "needs a target that already exists" in refused.stderr
    assert stockade.sh("cat /data/file", f"--mount={source}:/data").ok().stdout == "canary"


def test_a_mount_does_not_follow_a_link_that_an_agent_could_have_made(stockade):
    private = stockade.write(stockade.home / ".ssh/key", "canary").parent
    stockade.sh(f"ln -s {private} data").ok()

    refused = stockade.sh("cat /data/key", "--mount=data:/data")

    assert refused.status == 125
    assert str(private) in refused.stderr
    assert stockade.sh("cat /data/key", f"--mount={private}:/data").ok().stdout == "canary"


def test_a_named_home_persists_and_is_not_shared(stockade):
    stockade.sh("echo kept > ~/file", "--home=first").ok()

    assert stockade.sh("cat ~/file", "--home=first").ok().stdout == "kept\n"
    stockade.sh("cat ~/file", "--home=second").failed()
    stockade.sh("cat ~/file").failed()


def test_git_commits_with_no_configuration(stockade):
    stockade.sh("git init -q && touch a && git add a && git commit -qm first").ok()

    assert stockade.host("git", "log", "--format=%s").ok().stdout == "first\n"


def visible_in_home(stockade, result):
    paths = [line.removeprefix(f"{stockade.home}/") for line in result.ok().stdout.splitlines()]
    return sorted(paths)


def test_a_program_in_local_bin_comes_alone(stockade):
    listing = "#!/bin/sh\n! touch $0 && find ~ -type f\n"
    stockade.write(stockade.home / ".local/bin/agent", listing, 0o755)
    stockade.write(stockade.home / ".local/bin/other", "", 0o755)
    stockade.write(stockade.home / ".local/share/keyring", "canary")
    stockade.mkdir(stockade.home / ".local/lib")
    stockade.env["PATH"] = f"{stockade.home}/.local/bin:{stockade.env['PATH']}"

    assert visible_in_home(stockade, stockade.run("--", "agent")) == [".local/bin/agent"]
    assert stockade.sh("other").status == 127
    stockade.sh("other", "--tool=other").ok()


def test_an_nvm_program_brings_one_node_version(stockade):
    version = stockade.home / ".nvm/versions/node/v20"
    script = """\
        #!/usr/bin/env node
        console.log(require("child_process").execSync("find ~ -type f").toString().trim())
    """
    cli = stockade.write(version / "lib/node_modules/agent/cli.js", script, 0o755)
    shutil.copy(shutil.which("node"), stockade.mkdir(version / "bin"))
    (version / "bin/agent").symlink_to(cli.relative_to(version / "bin", walk_up=True))
    stockade.write(stockade.home / ".nvm/versions/node/v18/bin/node", "", 0o755)
    stockade.write(stockade.home / ".npmrc", "canary")
    stockade.env["PATH"] = f"{version}/bin:{stockade.env['PATH']}"

    assert visible_in_home(stockade, stockade.run("--", "agent")) == [
        ".nvm/versions/node/v20/bin/node",
        ".nvm/versions/node/v20/lib/node_modules/agent/cli.js",
    ]


def test_a_pipx_style_program_brings_its_environment(stockade):
    venv = stockade.home / ".local/share/pipx/venvs/agent"
    stockade.host(sys.executable, "-m", "venv", "--without-pip", venv).ok()
    script = f"#!{venv}/bin/python\nimport os, sys; print(sys.prefix, os.listdir('{venv}/..'))"
    program = stockade.write(venv / "bin/agent", script, 0o755)
    stockade.write(venv.parent / "other/token", "canary")
    (stockade.mkdir(stockade.home / ".local/bin") / "agent").symlink_to(program)
    stockade.env["PATH"] = f"{stockade.home}/.local/bin:{stockade.env['PATH']}"

    assert stockade.run("--", "agent").ok().stdout == f"{venv} ['agent']\n"


def test_a_pyenv_style_shim_finds_its_versions(stockade):
    root = stockade.home / ".pyenv"
    stockade.write(root / "shims/tool", f"#!/bin/sh\nexec {root}/versions/1/bin/tool\n", 0o755)
    stockade.write(root / "versions/1/bin/tool", "#!/bin/sh\nls -A ~\n", 0o755)
    stockade.write(stockade.home / ".pypirc", "canary")
    stockade.env["PATH"] = f"{root}/shims:{stockade.env['PATH']}"

    assert sorted(stockade.run("--", "tool").ok().stdout.split()) == [".pyenv", "project"]


@pytest.mark.parametrize(
    ("flag", "named"),
    [
        ("--mount=missing", "missing"),
        ("--workspace=missing", "missing"),
        ("--tool=no-such-program", "no-such-program"),
        ("--env=NOT_SET", "NOT_SET"),
        ("--apply", "--workspace-mode review"),
        ("--no-such-flag", "--no-such-flag"),
    ],
)
def test_a_launch_that_cannot_be_honoured_is_refused(stockade, flag, named):
    refused = stockade.sh("touch ran", flag)

    assert refused.status == 125
    assert named in refused.stderr
    assert not (stockade.workspace / "ran").exists()
    stockade.cli("audit", "verify").ok()


def test_a_link_in_another_writable_mount_redirects_nothing(stockade):
    cache = stockade.mkdir(stockade.home / "cache/models").parent
    stockade.write(stockade.home / "private/note", "canary")
    flags = [f"--mount={cache}:/cache:rw", f"--mount={cache}/models:/models"]

    stockade.sh("mv /cache/models /cache/old && ln -s ../private /cache/models", *flags).ok()

    for flag in [flags[1], f"--workspace={cache}/models"]:
        refused = stockade.sh("true", flags[0], flag)
        assert (refused.status, "an agent may have made it" in refused.stderr) == (125, True)


def test_folders_can_be_setgid(stockade):
    stockade.sh("git init -q --shared=group . && cp -a .git /tmp/copy && test -g /tmp/copy").ok()


def test_with_no_workspace_a_command_starts_in_an_empty_home(stockade):
    script = f"pwd; ls -A; cat {stockade.write('canary', 'shared')}"
    assert stockade.sh(script).ok().stdout.endswith("shared")
    assert stockade.sh(script, "--workspace-mode=none").failed().stdout == "/home/user\n"
    assert stockade.sh("true", "--workspace-mode=none", "--workspace=.").status == 125
