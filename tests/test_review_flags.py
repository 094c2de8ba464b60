"""Review mode and the changes that wait to be named: git's own, and files with a role."""

import os

import pytest

from harness import only_as
from harness.aftermath import picture
from harness.review import GIT, changes, host_sh, make_repository, read


@pytest.fixture(autouse=True)
def _review(stockade):
    stockade.use_review()


@only_as("user")
def test_commits_and_tracking_arrive_while_hooks_and_commands_wait(stockade):
    make_repository(stockade)
    canary, remote = stockade.folder / "canary", stockade.folder / "remote.git"
    stockade.write("scripts/check", "#!/bin/sh\n", 0o755)
    host_sh(stockade, f"git init -q --bare {remote}; git remote add origin {remote}")
    host_sh(stockade, "ln -s ../../scripts/check .git/hooks/pre-push")
    work = f"echo two >> src/main.c; {GIT} commit -qam 'Add a line'; git push -qu origin main"
    shell = stockade.shell(f"--mount={remote}:rw")
    shell.do(work).ok()
    # As the user's editor does, which rewrites the index.
    host_sh(stockade, "cp .git/index .git/new; mv .git/new .git/index")
    assert '1 commit, "Add a line"' in shell.wait().ok().stderr
    assert "flagged" not in stockade.cli("apply").ok().stderr
    assert host_sh(stockade, "git status -sb -uno; git log -1 --format=%s") == (
        "## main...origin/main\nAdd a line\n"
    )

    flagged = [
        *(".git/hooks/post-commit", "nested/.git/hooks/post-commit", "scripts/check", ".envrc"),
        *(".vscode/tasks.json", ".github/workflows/ci.yml", "CLAUDE.md", "docs/AGENTS.md"),
        *(".claude/skills/a/SKILL.md", "stockade.toml"),
    ]
    plant = f"""
        set -e; git init -q nested; git init -q --bare bare; echo harmless > nested/file
        for path in {" ".join(flagged)}; do
            mkdir -p $(dirname $path); printf '#!/bin/sh\\ntouch {canary}\\n' > $path
            chmod +x $path
        done
        for repository in . nested bare; do
            git -C $repository config core.fsmonitor 'touch {canary}'
            git -C $repository config diff.external 'touch {canary}'
        done
        mkdir linked; echo 'gitdir: ../bare' > linked/.git
    """
    stockade.sh(plant).ok()
    flagged += [".git/config", "nested/.git/config", "bare/config", "bare/HEAD", "linked/.git"]
    assert {path for path, change in changes(stockade).items() if change["flag"]} == set(flagged)
    stockade.cli("diff", "--all").ok()
    stockade.cli("apply").ok()
    stockade.cli("apply", "--", ".", ".git/hooks", ".vscode").ok()
    use_git = (
        f"git status; {GIT} commit --allow-empty -m a; cd nested; {GIT} add .; {GIT} commit -m b"
    )
    host_sh(stockade, use_git)

    assert not canary.exists()
    assert (read(stockade, "nested/file"), set(changes(stockade))) == ("harmless\n", set(flagged))
    stockade.cli("apply", "--", ".git/config").ok()
    host_sh(stockade, "git status")
    assert canary.exists()


@only_as("user")
def test_a_repository_that_moved_on_is_left_in_step(stockade):
    make_repository(stockade)
    stockade.sh(f"git switch -qc agent; touch a; git add a; {GIT} commit -qm agent").ok()
    host_sh(stockade, f"touch b; git add b; {GIT} commit -qm user")

    assert stockade.cli("apply").status == 1

    assert host_sh(stockade, "git status -sb; git fsck --no-dangling") == "## main\n?? a\n"
    stockade.cli("apply", "--", ".git/refs/heads/agent").ok()
    assert host_sh(stockade, "git log -1 --format=%s agent") == "agent\n"


@only_as("user")
def test_files_that_the_users_own_settings_give_a_role_are_flagged(stockade):
    stockade.write("dev.toml", "version = 1\n")
    stockade.write("nested/notes.md", "old\n")
    nest = "git init -q; git config core.hooksPath tools/hooks; ln -s notes.md CLAUDE.md"
    host_sh(stockade, f"cd nested; {nest}")
    flagged = {
        *("dev.toml", "nested/notes.md", "nested/tools/hooks/pre-commit"),
        ".github/actions/a/node_modules/b.js",
    }
    plain = {"other.toml", "nested/tools/other", "node_modules/a/.github/actions/b.js"}
    paths = " ".join(flagged | plain)
    script = f"for path in {paths}; do mkdir -p $(dirname $path); echo '#' >> $path; done"

    stockade.sh(script, "--policy=dev.toml").ok()
    stockade.sh("true", "--continue").ok()

    assert {path for path, change in changes(stockade).items() if not change["flag"]} == plain
    stockade.cli("apply").ok()
    assert (set(changes(stockade)), read(stockade, "dev.toml")) == (flagged, "version = 1\n")


@only_as("user")
def test_a_file_stays_until_the_place_that_it_was_moved_to_arrives(stockade):
    stockade.write("rules.md", "rules\n")
    stockade.write("draft", "draft\n")
    stockade.sh("mv rules.md AGENTS.md; mv draft final").ok()
    stockade.write("final", "the user's")

    assert "moved to AGENTS.md" in stockade.cli("apply").stderr

    assert sorted(picture(stockade.workspace)) == ["draft", "final", "rules.md"]
    stockade.cli("apply", "--", "AGENTS.md").ok()
    stockade.cli("apply")
    assert sorted(picture(stockade.workspace)) == ["AGENTS.md", "draft", "final"]


@only_as("user")
def test_a_repository_is_deleted_only_when_named(stockade):
    make_repository(stockade)
    before = picture(stockade.workspace / ".git")

    told = stockade.sh("rm -rf .git; touch made", "--apply").ok().stderr

    assert "the repository is deleted" in told
    assert (picture(stockade.workspace / ".git"), read(stockade, "made")) == (before, "")
    stockade.cli("apply", "--", ".git").ok()
    assert sorted(os.listdir(stockade.workspace)) == ["made", "src"]
