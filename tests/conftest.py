"""Fixtures for the end-to-end tests. Run them with `scripts/test e2e`."""

import os
import signal
from pathlib import Path

import pytest

from harness import Stockade, base_image
from harness.arena import Arena
from harness.browser import Visitors, chromium
from harness.machine import Machine, NotIsolated
from harness.server import Server
from mocks import Internet
from mocks.internet import Backbone

pytest_plugins = ["harness.clock", "harness.soak"]

DEFAULT_BINARY = Path(__file__).parent.parent / "target/debug/stockade"


def pytest_configure(config):
    if "PYTEST_XDIST_WORKER" not in os.environ:
        config.add_cleanup(base_image.share_between_workers())


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.get_closest_marker("starts_first") is None)


@pytest.fixture(scope="session", autouse=True)
def machine():
    """Cuts this process off from the network before its first test, or ends the run."""
    binary = Path(os.environ.get("STOCKADE_BINARY", DEFAULT_BINARY))
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    os.umask(0o022)
    # A run that was started in the background would pass its ignored signals on to the product.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for number in (signal.SIGQUIT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)
    try:
        machine = Machine(binary, worker)
    except NotIsolated as error:
        pytest.exit(str(error), returncode=1)
    yield machine
    machine.close()


@pytest.fixture(scope="session", autouse=True)
def backbone(machine):
    backbone = Backbone(machine)
    yield backbone
    backbone.close()


@pytest.fixture
def internet(backbone):
    """All that the host can reach: at first, a resolver that knows no name."""
    internet = Internet(backbone)
    yield internet
    internet.close()


@pytest.fixture(params=["root", "user"])
def stockade(request, machine):
    stockade = Stockade(machine, request.param)
    yield stockade
    stockade.close()


@pytest.fixture
def backend(request, stockade):
    """Makes `stockade` launch on the back end that `on_each_backend` chose, and gives its name."""
    if request.param == "vm":
        stockade.use_vm()
    elif request.param == "image":
        stockade.add_base_image()
        stockade.launch_flags += ["--image=base", "--isolation=namespace"]
    return request.param


@pytest.fixture
def vm(stockade):
    """`stockade`, with each sandbox an emulated VM."""
    stockade.use_vm()
    return stockade


@pytest.fixture
def serve(stockade, monkeypatch):
    """Starts `stockade serve` with the given flags. Declaw's SDK is pointed at the latest."""
    servers = []

    def start(*flags, **options):
        servers.append(Server(stockade, *flags, **options))
        monkeypatch.setenv("DECLAW_DOMAIN", servers[-1].domain)
        monkeypatch.setenv("DECLAW_API_KEY", servers[-1].key)
        return servers[-1]

    yield start
    for server in servers:
        if server.process.process.poll() is None:
            server.stop()


@pytest.fixture
def server(serve):
    return serve()


@pytest.fixture
def arena(stockade):
    """Starts `stockade arena` with the given flags."""
    started = []

    def start(*flags, **options):
        started.append(Arena(stockade, *flags, **options))
        return started[-1]

    yield start
    for one in started:
        one.stop()


@pytest.fixture(scope="module")
def browser():
    """Not for the whole session: while Playwright is up, `asyncio.run` fails in this thread."""
    with chromium() as browser:
        yield browser


@pytest.fixture
def new_page(browser):
    """Opens a page with the given options of a Playwright context."""
    visitors = Visitors(browser)
    yield visitors.new_page
    visitors.close()


@pytest.fixture
def page(new_page):
    return new_page()
