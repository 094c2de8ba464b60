"""`@packages` follows the user's own settings, with the real tools against mock registries."""

import base64
import subprocess
from contextlib import contextmanager

from harness import on_each_backend, only_as
from mocks import apt, registries
from mocks.origin import Reply

MANIFEST = """
    package = { name = "app", version = "0.1.0", edition = "2021" }
    dependencies.canary = "1"
"""
STATUS = "curl -s -o /dev/null -w '%{http_code} '"


def under(prefix: str, files: dict[str, Reply]) -> dict[str, Reply]:
    return {prefix + path: reply for path, reply in files.items()}


@contextmanager
def apt_sources(stockade, text: str):
    """Makes `text` the only apt source of this test's own view of the machine."""
    folder = stockade.write(stockade.folder / "apt/sources.list", text).parent
    subprocess.run(["mount", "--no-mtab", "--bind", folder, "/etc/apt"], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", "/etc/apt"], check=True)


@only_as("user")
def test_the_tools_inside_use_the_users_mirrors_for_reading_alone(stockade, internet):
    project = internet.origin("project.test")
    python = internet.origin("pypi.test", "10.77.0.9", https_port=8443)
    python.serve_files(registries.pypi())
    mirror = internet.origin("mirror.test")
    mirror.serve_files(
        under("/npm", registries.npm("mirror.test/npm", "canary"))
        | under("/cargo", registries.cargo("mirror.test/cargo"))
    )
    index = "https://pypi.test:8443/simple"
    stockade.write(stockade.home / ".config/pip/pip.conf", f"[global]\nindex-url = {index}\n")
    stockade.write(stockade.home / ".npmrc", "registry=https://mirror.test/npm/\n")
    stockade.write(
        stockade.home / ".cargo/config.toml",
        """
        source.crates-io.replace-with = "corp"
        source.corp.registry = "sparse+https://mirror.test/cargo/"
        """,
    )
    stockade.write("pip.conf", "[global]\nextra-index-url = https://project.test/simple\n")
    stockade.write("package.json", "{}")
    stockade.write("src/lib.rs", "")
    stockade.write("Cargo.toml", MANIFEST)
    script = f"""
        set -e
        pip install -q --target=/tmp/pip canary; uv pip install -q --target=/tmp/uv canary
        npm install --silent canary; cargo vendor -q --respect-source-config >/dev/null
        cat /tmp/*/canary.py node_modules/canary/index.js vendor/canary/src/lib.rs >&2
        {STATUS} -X PUT https://mirror.test/npm/canary
        {STATUS} https://mirror.test/other
        {STATUS} -d x https://pypi.test:8443/
        {STATUS} https://project.test/simple/ || true
    """
    tools = [f"--tool={tool}" for tool in ["pip", "uv", "npm", "cargo"]]
    env = {"UV_DEFAULT_INDEX": index, "VIRTUAL_ENV": str(stockade.workspace)}

    result = stockade.sh(script, "--allow=@packages", *tools, env=env).ok()

    assert result.stderr.count(registries.CONTENT) == 4
    assert result.stdout.split() == ["403", "403", "403", "000"]
    assert f"@packages ignores {stockade.workspace}/pip.conf" in result.stderr
    assert {request.method for request in mirror.requests + python.requests} <= {"GET", "HEAD"}
    assert project.connections == 0


@only_as("user")
def test_the_public_registries_are_the_default_until_a_mirror_is_set(stockade):
    def is_allowed(url, method="GET", **options):
        words = ["policy", "explain", "--allow=@packages", f"--method={method}", url]
        return {0: True, 1: False}[stockade.cli(*words, **options).status]

    assert is_allowed("https://files.pythonhosted.org/packages/a")
    assert not is_allowed("https://registry.npmjs.org/a", "PUT")
    mirrored = {"NPM_CONFIG_REGISTRY": "https://npm.test/"}
    assert is_allowed("https://registry.npmjs.org/a")
    assert not is_allowed("https://registry.npmjs.org/a", env=mirrored)


@only_as("user")
def test_a_login_stays_outside_and_can_be_brokered(stockade, internet):
    archive = internet.origin("apt.test")
    apt.serve(archive, "canary")
    password = "canary-" + "login"
    script = """
        mkdir -p /tmp/apt/lists/partial && cd /tmp/apt
        options="-o Dir::State=/tmp/apt -o Dir::Cache=/tmp/apt -o Dir::State::status=/dev/null"
        apt-get -q $options update && apt-get -q $options download canary && ls *.deb
        env; cat /etc/apt/sources.list /.stockade/npmrc
    """
    env = {"PIP_INDEX_URL": f"https://me:{password}@pypi.test/simple", "LOGIN": "canary-brokered"}
    broker = (
        'secrets = { env = "LOGIN", hosts = "read apt.test", inject = "basic", username = "me" }'
    )

    with apt_sources(stockade, f"deb [trusted=yes] https://me:{password}@apt.test/ ./\n"):
        result = stockade.sh(script, "--allow=@packages", stockade.policy(broker), env=env).ok()

    assert "canary_9" in result.stdout
    assert "PIP_INDEX_URL=https://pypi.test/simple" in result.stdout
    assert password not in result.stdout + result.stderr + str(stockade.audit())
    login = "Basic " + base64.b64encode(b"me:canary-brokered").decode()
    assert {request.headers["Authorization"] for request in archive.requests} == {login}


@only_as("user")
def test_a_local_or_private_mirror_is_no_way_in_even_when_learning(stockade, internet):
    local = internet.origin("local.test", "127.0.0.1", http_port=4873, https_port=4874)
    private = internet.origin("private.test", "10.77.0.9")
    env = {
        "NPM_CONFIG_REGISTRY": "http://localhost:4873/",
        "PIP_INDEX_URL": "https://private.test/simple",
    }
    script = f"""
        for url in http://localhost:4873/a https://private.test/a; do
            {STATUS} $url; {STATUS} -X PUT $url
        done
    """

    result = stockade.sh(script, "--allow=@packages", "--learn", env=env).ok()

    assert result.stdout.split() == ["200", "403", "200", "403"]
    assert (len(local.requests), len(private.requests)) == (1, 1)
    assert '"@packages"' in result.stderr


@only_as("user")
def test_a_snapshot_keeps_the_registries_of_its_launch(stockade, internet):
    then, now = internet.origin("then.test"), internet.origin("now.test")
    env = {"PIP_INDEX_URL": "https://then.test/simple"}
    stockade.shell("--name=agent", "--allow=@packages", env=env)
    stockade.cli("snapshot", "create", "agent", "saved").ok()
    script = "curl -s https://now.test/; curl -sSf $PIP_INDEX_URL"

    env = {"PIP_INDEX_URL": "https://now.test/simple"}
    stockade.cli("snapshot", "restore", "saved", "--", "sh", "-c", script, env=env).ok()

    assert (then.paths, now.connections) == (["/simple"], 0)


@on_each_backend()
def test_each_backend_is_given_the_settings(stockade, backend, internet):
    internet.origin("mirror.test")
    config = 'registries.corp.index = "sparse+https://mirror.test/cargo/"'
    stockade.write(stockade.home / ".cargo/config.toml", config)
    stockade.write(stockade.home / ".npmrc", "registry=https://mirror.test/npm/\n")
    script = "cat /.cargo/config.toml $NPM_CONFIG_GLOBALCONFIG; curl -sSf https://mirror.test/npm/a"

    shown = stockade.sh(script, "--allow=@packages").ok().stdout

    assert shown.count("https://mirror.test/") == 2
