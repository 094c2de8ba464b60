"""Each way to install does the main job outside the checkout, as an unprivileged user.

The harness runs a lone copy of the binary, which is all that `cargo install` leaves.
`scripts/test install` runs these tests on what `cargo install --git` made.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from harness import DECOY, new_key, only_as
from harness.base_image import TOOLS

pytestmark = only_as("user")

CHECKOUT = Path(__file__).parent.parent
JOB = """
    curl -sSf -H "Authorization: Bearer $API_KEY" https://api.test/ >/dev/null
    curl -sf https://other.test/ || echo "refused, holding $API_KEY"
    echo done >result
"""


def output(*command, **options):
    return subprocess.check_output(command, text=True, **options)


def does_the_main_job(stockade, internet):
    api, other, key = internet.origin("api.test"), internet.origin("other.test"), new_key()
    stockade.use_review()

    result = stockade.sh(JOB, "--secret=API_KEY@api.test", env={"API_KEY": key}).ok()

    assert result.stdout == f"refused, holding {DECOY}\n"
    assert (api.requests[0].headers["Authorization"], other.connections) == (f"Bearer {key}", 0)
    assert not (stockade.workspace / "result").exists()
    stockade.cli("apply").ok()
    assert (stockade.workspace / "result").read_text() == "done\n"
    stockade.cli("audit", "verify").ok()


def test_the_binary_alone(stockade, internet):
    does_the_main_job(stockade, internet)


@pytest.fixture
def root(stockade, machine):
    """A small Debian system."""
    root = stockade.mkdir(stockade.folder / "debian")
    with machine.small_disk(root, "2g"):
        output("tar", "--extract", "--file", TOOLS / "root.tar", "--directory", root)
        yield root


def test_the_debian_package(stockade, internet, root):
    env = os.environ | {"DPKG_DEB_COMPRESSOR_TYPE": "none", "CARGO_NET_OFFLINE": "true"}
    build = [CHECKOUT / "packaging/build-deb", stockade.binary, root / "tmp"]
    package = Path(output(*build, env=env).strip())
    # That root is set up to leave documents out.
    output("chroot", root, "dpkg", "--path-include=*", "--install", f"/tmp/{package.name}")

    assert output("chroot", root, "dpkg", "--verify", "stockade") == ""
    share = root / "usr/share"
    assert "Run a command" in output("zcat", share / "man/man1/stockade-run.1.gz")
    assert "--allow" in (share / "bash-completion/completions/stockade").read_text()
    assert "rustls" in (share / "doc/stockade/copyright").read_text()
    assert "userns," in (share / "stockade/apparmor-profile").read_text()
    unit = (root / "usr/lib/systemd/system/stockade.service").read_text()
    assert "ExecStart=/usr/bin/stockade serve" in unit
    stockade.binary = root / "usr/bin/stockade"
    does_the_main_job(stockade, internet)

    output("chroot", root, "dpkg", "--purge", "stockade")
    assert not list(root.glob("usr/**/*stockade*"))


def test_the_python_wheel(stockade, internet):
    site, other = internet.origin("site.test"), internet.origin("other.test")
    wheels, installed = stockade.mkdir(stockade.folder / "wheels"), stockade.folder / "packages"
    offline = ["--quiet", "--no-index", "--no-deps", "--no-cache-dir"]
    build = ["wheel", *offline, "--no-build-isolation", "--wheel-dir", wheels]
    output(sys.executable, "-m", "pip", *build, CHECKOUT / "sdk/python")
    (wheel,) = wheels.iterdir()
    stockade.own(wheel)
    stockade.host("pip", "install", *offline, "--target", installed, wheel).ok()
    program = """
import stockade
with stockade.Sandbox.create(allow=["site.test"]) as box:
    print(*(box.run(f"curl -s https://{host}.test/").exit_code for host in ["site", "other"]))
print(stockade.__file__)
"""

    result = stockade.host("python", "-c", program, env={"PYTHONPATH": str(installed)}).ok()

    assert result.stdout == f"0 6\n{installed}/stockade/__init__.py\n"
    assert (len(site.requests), other.connections) == (1, 0)
    assert (installed / "stockade/py.typed").exists()
