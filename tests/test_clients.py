"""Ordinary tools fetch from an intercepted host, with no set-up inside the sandbox."""

import pytest

from harness import only_as
from mocks import registries
from mocks.git_server import GitServer

FETCHERS = {
    "java": ("java", "Fetch.java"),
    "node": ("node", "fetch.mjs"),
}


def assert_intercepted(stockade, origin, path):
    """Only a gateway that opened the TLS connection can have recorded the path."""
    assert path in origin.paths
    assert all(request.tls for request in origin.requests)
    stockade.recorded(kind="http", verdict="allow", host=origin.name, method="GET", path=path)


def test_curl(stockade, internet):
    origin = internet.origin("site.test")

    result = stockade.run("--allow=site.test", "--", "curl", "-sS", "https://site.test/page")

    assert result.ok().stdout == origin.greeting
    assert_intercepted(stockade, origin, "/page")


def test_curl_without_tls(stockade, internet):
    origin = internet.origin("site.test")

    result = stockade.sh("curl -sS -d canary http://site.test/form?a=1", "--allow=site.test")

    assert result.ok().stdout == origin.greeting
    (request,) = origin.requests
    assert (request.target, request.body, request.tls) == ("/form?a=1", b"canary", False)
    stockade.recorded(kind="http", verdict="allow", host="site.test", method="POST", path="/form")


@pytest.mark.parametrize("library", ["requests", "httpx"])
def test_python_library(stockade, internet, library):
    origin = internet.origin("site.test")
    code = f"import {library}; print({library}.get('https://site.test/page').text, end='')"

    assert stockade.python(code, "--allow=site.test").ok().stdout == origin.greeting
    assert_intercepted(stockade, origin, "/page")


@pytest.mark.parametrize("runtime", FETCHERS)
def test_a_runtime_that_ignores_proxy_variables_is_still_contained(stockade, internet, runtime):
    allowed, pinned = internet.origin("allowed.test"), internet.origin("pinned.test")
    other = internet.origin("other.test")
    policy = stockade.policy("""
        [network]
        allow = ["allowed.test", "pinned.test"]
        passthrough = ["pinned.test"]
    """)
    program, source = FETCHERS[runtime]
    urls = [f"https://{origin.name}/page" for origin in (allowed, pinned, other)]

    result = stockade.run(policy, "--", program, stockade.client(source), *urls)

    first, second, third = result.ok().stdout.splitlines()
    assert (first, second) == (allowed.greeting, pinned.greeting)
    assert third.startswith("failed: ")
    assert other.connections == 0
    assert_intercepted(stockade, allowed, "/page")
    stockade.recorded(verdict="deny", host="other.test")


def test_no_proxy_variable_is_set(stockade):
    names = stockade.run("--allow=site.test", "--", "env").ok().stdout.lower()

    assert "path=" in names
    assert "_proxy=" not in names


def test_git(stockade, internet, tmp_path):
    origin = internet.origin("git.test")
    origin.handler = GitServer(tmp_path)

    stockade.run("--allow=git.test", "--", "git", "clone", "https://git.test/repo.git").ok()

    assert (stockade.workspace / "repo/README").read_text() == GitServer.README
    assert_intercepted(stockade, origin, "/repo.git/info/refs")


@pytest.mark.parametrize(
    ("package", "listing"), [("canary", "/canary"), ("@scope/canary", "/@scope%2fcanary")]
)
def test_npm(stockade, internet, package, listing):
    origin = internet.origin("npm.test")
    origin.serve_files(registries.npm("npm.test", package))
    stockade.write("package.json", "{}")
    stockade.write(".npmrc", "registry=https://npm.test/\naudit=false\nfetch-retries=0\n")

    stockade.run("--allow=npm.test", "--", "npm", "install", package).ok()

    installed = stockade.workspace / "node_modules" / package / "index.js"
    assert registries.CONTENT in installed.read_text()
    assert listing in origin.paths
    assert_intercepted(stockade, origin, f"/{package}/-/canary-1.0.0.tgz")


@pytest.mark.parametrize("installer", [["pip"], ["uv", "pip"]], ids=["pip", "uv"])
def test_python_installer(stockade, internet, installer):
    origin = internet.origin("pypi.test")
    origin.serve_files(registries.pypi())
    command = [*installer, "install", "--index-url=https://pypi.test/simple", "--target=lib"]

    stockade.run("--allow=pypi.test", "--", *command, "canary").ok()

    assert registries.CONTENT in (stockade.workspace / "lib/canary.py").read_text()
    assert_intercepted(stockade, origin, "/simple/canary/")


def test_cargo(stockade, internet):
    origin = internet.origin("crates.test")
    origin.serve_files(registries.cargo("crates.test"))
    stockade.write("src/lib.rs", "")
    stockade.write(".cargo/config.toml", 'registries.mock.index = "sparse+https://crates.test/"')
    stockade.write(
        "Cargo.toml",
        """
        package = { name = "app", version = "0.1.0", edition = "2021" }
        dependencies.canary = { version = "1", registry = "mock" }
        """,
    )

    stockade.run("--allow=crates.test", "--", "cargo", "vendor").ok()

    assert registries.CONTENT in (stockade.workspace / "vendor/canary/src/lib.rs").read_text()
    assert_intercepted(stockade, origin, "/crates/canary/1.0.0/download")


def test_go(stockade, internet):
    module = "modules.test/canary"
    origin = internet.origin("go.test")
    origin.serve_files(registries.go(module))
    cache = stockade.workspace / "cache"
    settings = ["--env=GOPROXY=https://go.test", "--env=GOSUMDB=off", f"--env=GOMODCACHE={cache}"]

    stockade.run(
        "--allow=go.test", *settings, "--", "go", "mod", "download", f"{module}@v1.0.0"
    ).ok()

    assert registries.CONTENT in (cache / f"{module}@v1.0.0/canary.go").read_text()
    assert_intercepted(stockade, origin, f"/{module}/@v/v1.0.0.zip")


@only_as("user")
def test_node_is_spared_the_hosts_roots_unless_it_may_need_them(stockade):
    def roots(*flags, **options):
        script = 'grep -c BEGIN "$NODE_EXTRA_CA_CERTS"; grep -c BEGIN "$SSL_CERT_FILE"'
        return stockade.sh(script, *flags, **options).ok().stdout.split()

    for_node, whole = roots()
    assert for_node == "1" != whole
    assert roots(stockade.policy('network.passthrough = ["pinned.test"]')) == [whole, whole]
    assert roots(env={"NODE_EXTRA_CA_CERTS": "/company.pem"}) == [whole, whole]
