"""What the tests of review mode share."""

import json

GIT = "git -c user.name=Agent -c user.email=agent@example.test"


def changes(stockade, *words) -> dict[str, dict]:
    listed = json.loads(stockade.cli("diff", "--json", *words).ok().stdout)["changes"]
    return {change["path"]: change for change in listed}


def read(stockade, name: str) -> str:
    return (stockade.workspace / name).read_text()


def host_sh(stockade, script: str, **options) -> str:
    return stockade.host("sh", "-ec", script, **options).ok().stdout


def make_repository(stockade) -> None:
    stockade.write("src/main.c", "one\n")
    host_sh(stockade, f"git init -qb main; git add .; {GIT} commit -qm first")
