"""The unmodified `@declaw/sdk` from npm, over every route group."""

from harness import new_key, only_as
from harness.base_image import TOOLS
from harness.stockade import CLIENTS
from mocks.images import tar

pytestmark = only_as("user")

GROUPS = "lifecycle commands files pty stdio ports snapshots volumes templates security governance"


def test_every_route_group_works_for_a_tenant(stockade, serve, internet, machine):
    stockade.add_base_image()
    small = stockade.write("small.tar", tar({"file": "1"}))
    stockade.cli("image", "import", small, "shared/small").ok()
    api, other = internet.origin("api.test"), internet.origin("other.test")
    packages = (TOOLS / "declaw-js/node_modules").resolve()
    machine.make_reachable(packages)
    (stockade.workspace / "node_modules").symlink_to(packages)
    tour = stockade.write("tour.mjs", (CLIENTS / "declaw_js/tour.mjs").read_bytes())
    server, canary = serve(), new_key()
    env = {
        "DECLAW_DOMAIN": server.domain,
        "DECLAW_API_KEY": server.new_key("alice"),
        "CANARY": canary,
    }

    assert stockade.host("node", tour, env=env, timeout=180).ok().stdout.split() == GROUPS.split()

    [sent] = api.requests
    assert sent.headers["Authorization"] == f"Bearer {canary}"
    assert (sent.body, len(other.requests)) == (b"write to [EMAIL_REDACTED_1]", 1)
