"""A snapshot that the first release made. Its workspace was /mnt, and its keys are canaries."""

import json
import shutil
from pathlib import Path

from harness import DECOY, only_as

FIXTURE = Path(__file__).parent / "fixtures/snapshot-v1"


@only_as("root")
def test_version_1_restores_whole_and_a_newer_one_is_refused(stockade, internet):
    api, other = internet.origin("api.test"), internet.origin("other.test")
    stockade.state.mkdir(mode=0o700)
    shutil.copytree(FIXTURE / "snapshots", stockade.state / "snapshots")
    stockade.write(stockade.state / "vault.key", (FIXTURE / "vault-key.txt").read_text(), 0o600)
    key = stockade.set_secret("API_KEY")
    script = """
        cat /tmp/note ~/note; echo $GREETING $API_KEY
        curl -sSf -o /dev/null -H "Authorization: Bearer $API_KEY" https://api.test/
        ! curl -s https://other.test/
    """
    restore = ["snapshot", "restore", "stored", "--", "sh", "-ec", script]

    assert stockade.cli(*restore).ok().stdout == f"kept\nat home\nhello {DECOY}\n"
    assert (api.requests[0].headers["Authorization"], other.connections) == (f"Bearer {key}", 0)

    record = stockade.state / "snapshots/stored/snapshot.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"version": 2}))
    refused = stockade.cli(*restore)
    assert (refused.status, "newer Stockade" in refused.stderr) == (125, True)
