"""`image build`. Most tests need only a shell, and use a small image, which is quick to store."""

import gzip
import re
import signal

import pytest

from harness import DECOY, new_key, only_as
from harness.image_store import archive, files, image, images, names
from mocks import apt
from mocks.image_registry import Registry
from mocks.images import Image, Link, small_root, tar


@pytest.fixture
def small(stockade):
    stockade.cli("image", "import", stockade.write("../small.tar", tar(small_root()))).ok()
    return files(stockade, "small")


def build(stockade, *words, **options):
    return stockade.cli("image", "build", *words, **options)


def from_dockerfile(stockade, text, *words, **options):
    stockade.write("Dockerfile", text)
    return build(stockade, "app", ".", *words, **options)


def changes(before: dict, after: dict) -> dict:
    return {name: after.get(name) for name in before | after if before.get(name) != after.get(name)}


def test_a_dockerfile_changes_just_what_it_says(stockade, small):
    stockade.write("notes.txt", "notes\n")
    dockerfile = r"""
        ARG BASE=missing
        FROM $BASE
        ARG WHO=nobody
        ENV GREETING="hello $WHO" \
            PATH=/opt/bin:$PATH
        RUN rm -r /gone /old && mkdir /old && echo new >/old/new
        RUN echo "app:x:1500:1600::/srv:/bin/sh" >>/etc/passwd; sleep 1000 &
        USER app
        WORKDIR /srv/app
        COPY --chown=app notes.txt .
        COPY --chmod=755 <<"END" /opt/bin/greet
        #!/bin/sh
        echo "$GREETING from $(id -un) in $PWD"
        END
        RUN greet >greeting && echo "$HOME $WHO $(id -g)" >>notes.txt
        RUN cat <<END >inline
        $WHO
        END
        RUN <<END
        #!/bin/sh -e
        echo script >script
        END
        RUN ["sh", "-c", "printf 'half\\rshown\\r\\n'"]
        CMD ["greet"]
    """
    result = from_dockerfile(stockade, dockerfile, "--build-arg=BASE=small", "--build-arg=WHO=you")

    assert "  shown\n" in result.ok().stderr
    assert "  half" not in result.stderr
    changed = changes(small, files(stockade, "app"))
    assert "GREETING" in changed.pop("opt/bin/greet")
    assert changed == {
        "gone": None,
        "old/file": None,
        "old/new": "new\n",
        "etc/passwd": small["etc/passwd"] + "app:x:1500:1600::/srv:/bin/sh\n",
        "srv/app/greeting": "hello you from app in /srv/app\n",
        "srv/app/notes.txt": "notes\n/srv you 1600\n",
        "srv/app/inline": "you\n",
        "srv/app/script": "script\n",
    }
    with archive(stockade, "app") as stored:
        owners = {entry.name: (entry.uid, entry.gid) for entry in stored}
    assert (owners["old/new"], owners["srv/app/greeting"]) == ((0, 0), (1500, 1600))
    assert not [name for name in owners if "stockade" in name]
    ran = stockade.sh('greet; echo "[$WHO]"', "--image=app").ok()
    assert ran.stdout == f"hello you from app in {stockade.workspace}\n[]\n"


@only_as("user")
def test_copy_and_add_place_files_as_docker_does(stockade):
    for name in [
        "a.txt",
        "b.txt",
        "skip.txt",
        "src/x",
        "src/y.log",
        "src/deep/z",
        "out/keep",
        "out/no",
    ]:
        stockade.write(name, name)
    (stockade.workspace / "src/link").symlink_to("/etc/passwd")
    (stockade.workspace / "alias").symlink_to("a.txt")
    stockade.write(".dockerignore", "skip.txt\r\n**/*.log\r\nout\r\n!out/keep\r\n")
    packed = {"./real/in": "in", "./real/twin": Link("./real/in", b"1"), "./via": Link("real")}
    stockade.write("pack.tgz", gzip.compress(tar(packed)))
    dockerfile = """
        FROM scratch
        ADD pack.tgz /
        COPY *.txt optional* /texts/
        COPY src /via
        WORKDIR /work
        COPY alias renamed
        COPY ["/b.txt", "/work"]
        COPY out ../out
    """

    from_dockerfile(stockade, dockerfile).ok()

    assert files(stockade, "app") == {
        "real/in": "in",
        "real/twin": "in",
        "via": "-> real",
        "texts/a.txt": "a.txt",
        "texts/b.txt": "b.txt",
        "real/x": "src/x",
        "real/deep/z": "src/deep/z",
        "real/link": "-> /etc/passwd",
        "work/renamed": "a.txt",
        "work/b.txt": "b.txt",
        "out/keep": "out/keep",
    }


@only_as("user")
def test_a_build_reads_nothing_of_the_host_but_what_it_copies(stockade, small):
    private = stockade.write("../private", "canary")
    stockade.write("public", "public")
    stockade.write("ignored", "canary")
    stockade.write(".dockerignore", "ignored")
    (stockade.workspace / "up").symlink_to("..")
    (stockade.workspace / "sneaky").symlink_to("ignored")
    for line, reason in [
        ("COPY ../private /", "outside the context"),
        ("COPY up/private /", "outside the context"),
        ("COPY u*/priv* /", "outside the context"),
        ("COPY sneaky /", "excluded by .dockerignore"),
        (f"COPY {private} /", "is not in"),
        (f"RUN cat {private}", "exited with 1"),
        (f"RUN cat {stockade.workspace}/public", "exited with 1"),
    ]:
        result = from_dockerfile(stockade, f"FROM small\n{line}")
        assert result.status in (1, 2), result
        assert "Dockerfile:2" in result.stderr
        assert reason in result.stderr
    assert names(stockade) == {"small"}

    # Even from a folder that holds it, Stockade's own state stays out.
    stockade.write("Dockerfile", "FROM scratch\nCOPY . /")
    build(stockade, "app", "--file=Dockerfile", stockade.folder).ok()
    copied = files(stockade, "app")
    assert copied["home/private"] == "canary"
    assert not [name for name in copied if name.startswith("state")]


@only_as("user")
def test_a_mistake_stops_the_build_before_any_step_and_a_failure_keeps_the_old_image(
    stockade, small
):
    good = from_dockerfile(stockade, "FROM small\nENV A=1").ok().stdout.strip()
    for text, flags, reason in [
        ("FROM small\nRUN echo\nVOLUME /data", [], "Dockerfile:3: VOLUME is not supported"),
        ("FROM small\nRUN echo\nFROM small", [], "Dockerfile:3: multi-stage"),
        ("FROM small\nUSER ghost\nRUN echo", [], "no account ghost"),
        ("FROM small\nRUN echo", ["--build-arg=TYPO=1"], "no `ARG TYPO`"),
        ("FROM small\nRUN echo", ["--allow=not a host"], "--allow"),
    ]:
        result = from_dockerfile(stockade, text, *flags)
        assert (result.status, reason in result.stderr) == (2, True), result
    for words, reason in [([], "nothing says how"), (["--from=small", "--package=jq"], "apt-get")]:
        assert reason in build(stockade, "app", *words).stderr
    assert stockade.audit() == []

    for command, reason in [("exit 3", "it exited with 3"), ('["nope"]', "nope could not start")]:
        result = from_dockerfile(stockade, f"FROM small\nCOPY . /x\nRUN {command}")
        assert (result.status, f"RUN {command}: {reason}" in result.stderr) == (1, True), result
    assert (
        "timed out"
        in build(stockade, "app", "--from=small", "--run=sleep 99", "--timeout=1s").stderr
    )
    assert (image(stockade, "app")["id"], len(images(stockade))) == (good, 2)
    stockade.cli("audit", "verify").ok()


@only_as("user")
def test_ctrl_c_seals_the_log_and_builds_nothing(stockade, small):
    words = ["image", "build", "app", "--from=small", "--run=echo $((6 * 7)); sleep 1000"]
    building = stockade.host_start(stockade.binary, *words)
    building.stderr.expect("  42")

    building.signal(signal.SIGINT)

    assert building.wait().status == -signal.SIGINT
    assert stockade.recorded(rule="sandbox.end")["detail"]["outcome"] == "killed"
    assert "crashed" not in stockade.cli("audit", "verify").ok().stdout
    assert "app" not in names(stockade)


@only_as("user")
def test_a_stage_is_cached_until_what_leads_to_it_changes(stockade, small):
    def commands_run(*flags):
        before = len(stockade.audit(kind="command"))
        from_dockerfile(stockade, dockerfile, *flags).ok()
        return len(stockade.audit(kind="command")) - before

    dockerfile = "FROM small\nARG V\nRUN echo $V >/v\nCOPY input /\nRUN cat /input /v >/output"
    stockade.write("input", "1")
    assert [commands_run(), commands_run()] == [2, 0]
    stockade.write("input", "2")
    assert [commands_run(), commands_run("--no-cache"), commands_run("--build-arg=V=3")] == [
        1,
        2,
        2,
    ]
    assert files(stockade, "app")["output"] == "23\n"

    stockade.cli("image", "prune").ok()
    assert len(images(stockade)) == 2
    assert commands_run("--build-arg=V=3") == 2


@only_as("user")
def test_a_missing_base_is_pulled(stockade):
    registry = Registry(stockade)
    registry.put("small:1", Image([small_root()], {"Env": ["KEPT=1"]}))

    build(
        stockade, "app", f"--from={registry.host}/small:1", "--env=NEW=2", "--run=echo $NEW >/f"
    ).ok()

    assert stockade.sh("echo $KEPT $NEW; cat /f", "--image=app").ok().stdout == "1 2\n2\n"


@only_as("root")
def test_commands_are_behind_the_wall_on_record_and_leave_no_key_or_root(stockade, internet):
    stockade.add_base_image()
    site, other, key = internet.origin("site.test"), internet.origin("other.test"), new_key()
    fetch = 'curl -sSf -H "Authorization: Bearer $KEY" https://{}/ >/fetched; echo $KEY >/key'
    # An agent could have left it, so it is not taken up.
    stockade.write("stockade.toml", '[network]\nallow = ["other.test"]')

    result = build(stockade, "app", "--run=curl -sSf https://other.test/", "--allow=site.test")
    assert (result.status, other.connections) == (1, 0)
    assert "--allow other.test" in result.stderr
    stockade.recorded(kind="dns", verdict="deny", host="other.test")
    result = build(stockade, "app", "--run=curl -sSf http://gone.test/", "--allow=gone.test")
    assert "Check that this machine can reach it" in result.failed().stderr

    secret = {"env": {"KEY": key}}
    leak = build(stockade, "app", "--run=true", "--env=KEY", "--secret=KEY@site.test", **secret)
    assert "brokered secret" in leak.stderr
    commands = [f"--run={fetch.format('site.test')}", "--run=update-ca-certificates"]
    build(stockade, "app", *commands, "--secret=KEY@site.test", **secret).ok()

    assert site.requests[0].headers["Authorization"] == f"Bearer {key}"
    stockade.recorded(kind="command", rule="build")
    stockade.recorded(kind="http", verdict="allow", host="site.test")
    changed = changes(files(stockade, "base"), files(stockade, "app"))
    assert changed == {"fetched": site.greeting, "key": f"{DECOY}\n"}


@only_as("user")
def test_recipes_install_from_the_images_own_mirrors(stockade, internet):
    packages = [
        "less",
        "python3-pip",
        "python3-venv",
        "python-is-python3",
        "nodejs",
        "npm",
        "extra",
    ]
    source = apt.serve(internet.origin("mirror.test"), *packages)
    stockade.add_base_image()
    point = f"--run=rm -f /etc/apt/sources.list.d/*; echo '{source}' >/etc/apt/sources.list"
    build(stockade, "debian", point).ok()

    build(stockade, "base", "--from=debian").ok()
    result = build(stockade, "python", "--from=debian", "--package=extra", "--run=extra-mock").ok()
    build(stockade, "node", "--from=debian").ok()

    assert "mirrors: mirror.test\n" in result.stderr
    assert "  extra\n" in result.stderr
    for name, package in [("base", "less"), ("python", "python3-pip"), ("node", "npm")]:
        with archive(stockade, name) as stored:
            assert f"usr/bin/{package}-mock" in stored.getnames()
    assert image(stockade, "python")["config"]["env"] == [["PIP_BREAK_SYSTEM_PACKAGES", "1"]]
    missing = build(stockade, "app", "--from=debian", "--package=absent")
    assert (missing.status, "Unable to locate package absent" in missing.stderr) == (1, True)


@only_as("user")
def test_base_is_bootstrapped_when_no_registry_answers(stockade, internet):
    """mmdebstrap is scripted here: the real one takes a minute, and a whole mirror."""
    root = stockade.write("root.tar", tar(small_root()))
    script = f'#!/bin/sh\nprintf "%s\\n" "$@" >&2\ncat {root}\nexit $STATUS\n'
    stockade.write("mmdebstrap", script, mode=0o755)
    path = f"{stockade.workspace}:{stockade.env['PATH']}"

    assert "not installed" in build(stockade, "base", env={"PATH": "/nonexistent"}).stderr
    assert "mmdebstrap failed" in build(stockade, "base", env={"PATH": path, "STATUS": "1"}).stderr
    assert images(stockade) == []

    # Another build that needs it is enough.
    result = build(stockade, "app", "--run=echo 1 >/made", env={"PATH": path}).ok()
    assert re.search(r"could not pull images.test.*--include=\S*sudo", result.stderr, re.DOTALL)
    assert (names(stockade), files(stockade, "app")["made"]) == ({"base", "app"}, "1\n")

    flags = ["--bootstrap", "--suite=next", "--mirror=http://mirror.test/", "--package=jq"]
    result = build(stockade, "other", *flags, env={"PATH": path}).ok()
    assert ",jq -- next - http://mirror.test/" in " ".join(result.stderr.split())
