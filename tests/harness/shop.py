"""The example shop, run as a user would run it, and its own log."""

import json
import shutil
import urllib.request
from pathlib import Path

from harness.process import Background, wait_until
from harness.stockade import Stockade

EXAMPLE = Path(__file__).parents[2] / "examples/shop"
ADDRESS = "127.0.0.1:8800"
ROUTES = f"""
[network.routes]
"shop.test:80" = "{ADDRESS}"
"""


class Shop:
    def __init__(self, stockade: Stockade):
        self._stockade = stockade
        self.folder = stockade.workspace / "shop"
        shutil.copytree(EXAMPLE, self.folder)
        self._log = stockade.folder / "shop.log"
        server = stockade.host_start("python", self.folder / "shop.py", "--log", self._log)
        server.expect("The shop is open")

    def log(self, **wanted) -> list[dict]:
        lines = self._log.read_text().split("\n")[:-1]
        return [entry for entry in map(json.loads, lines) if wanted.items() <= entry.items()]

    def from_agents(self) -> list[dict]:
        return [e for e in self.log(host="shop.test") if not e["client"].startswith("stockade/")]

    def wait_for(self, count: int, **wanted) -> None:
        """Until that many more such requests have arrived."""
        goal = len(self.log(**wanted)) + count
        wait_until(lambda: len(self.log(**wanted)) >= goal, f"{count} requests with {wanted}")

    def set_fault(self, fault: str) -> None:
        urllib.request.urlopen(f"http://{ADDRESS}/fault", fault.encode()).close()

    def file(self, toml: str, **scripts: str) -> Path:
        """An engagement named `team`. Each script can import the example agents' `kit`."""
        for name, code in scripts.items():
            self._stockade.write(self.folder.parent / f"team/{name}.py", code)
        self._stockade.write("team/kit.py", (EXAMPLE / "agents/kit.py").read_bytes())
        return self._stockade.write("team/team.toml", toml + ROUTES)

    def engage(self, toml: str, **scripts: str) -> Background:
        stockade = self._stockade
        return stockade.host_start(stockade.binary, "engage", self.file(toml, **scripts))
