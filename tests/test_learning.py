"""`run --learn` proposes a policy, and `policy check --against` replays a run."""

import json
import re
import tomllib
from pathlib import Path

from harness import only_as
from mocks.git_server import GitServer

pytestmark = only_as("user")


def saved(result) -> Path:
    return Path(re.search(r"use it with --policy (\S+)", result.stderr)[1])


def test_the_proposal_allows_that_run_and_no_more(stockade, internet, tmp_path):
    docs, api, model = (internet.origin(f"{name}.test") for name in ["docs", "api", "model"])
    internet.origin("git.test").handler = GitServer(tmp_path)
    internet.tcp_echo("db.test", 5432)
    private = internet.origin("private.test", "10.77.0.9")
    key = stockade.set_secret("KEY")
    stockade.write(stockade.folder / "data/file", "mounted")
    script = """
        set -e
        curl -sSf https://docs.test/guide/a https://docs.test/guide/b/c
        curl -sSf -d canary https://api.test/v1/items/17
        curl -sSf -H "Authorization: Bearer $KEY" https://model.test/v1
        git clone -q https://git.test/repo.git /tmp/repo
        python3 -c "import socket; s = socket.create_connection(('db.test', 5432)); \
            s.sendall(b'\\0\\1'); print(s.recv(9))"
        cat /data/file; echo $MODE
        curl -sf https://private.test/ https://nowhere.test/ || echo refused
    """
    flags = ["--secret=KEY@model.test", "--mount=../../data:/data", "--env=MODE=ci"]

    learning = stockade.sh(script, "--learn", "--name=first", "--allow=unused.test", *flags).ok()

    proposal = saved(learning)
    policy = tomllib.loads(proposal.read_text())
    assert policy["network"] == {
        "allow": [
            "POST api.test:443/v1/items",
            "db.test:5432",
            "read docs.test:443/guide",
            "git-fetch git.test:443/repo.git",
        ]
    }
    assert '# 2 requests\n    "read docs.test' in proposal.read_text()
    assert "private.test:443: refused" in learning.stderr
    assert private.connections == 0
    assert not (stockade.workspace / "stockade.toml").exists()

    assert stockade.sh(script, f"--policy={proposal}").ok().stdout == learning.stdout
    assert [key in request for request in model.requests] == [True, True]
    more = "curl -sf -d x https://docs.test/guide/a || curl -sf https://api.test/v1/items/17"
    stockade.sh(more, f"--policy={proposal}").failed()
    assert (len(docs.requests), len(api.requests)) == (4, 2)


def test_a_guest_cannot_write_the_proposal_or_have_a_secret_put_in_it(stockade, internet):
    site = internet.origin("site.test")
    token = "ghp_" + "a1B2c3" * 6
    stockade.write(".env", f"TOKEN={token}\n")
    script = r"""
        . ./.env
        curl -sg -X PUT 'https://site.test/ok/","*"][sandbox]/x'
        curl -s https://site.test/$TOKEN/x
        getent hosts -- -odd.test; python3 -c "import socket; socket.gethostbyname('idle.test')"
    """

    result = stockade.sh(script, "--learn", "--env=MY_TOKEN=canary-value").ok()

    text = saved(result).read_text()
    assert tomllib.loads(text) == {
        "version": 1,
        "sandbox": tomllib.loads(text)["sandbox"] | {"env": ["MY_TOKEN"]},
        "network": {"allow": ["PUT site.test:443/ok"]},
    }
    assert "idle.test: looked up" in text
    assert token not in text + result.stderr
    assert "canary-value" not in text + result.stderr
    assert [request.method for request in site.requests] == ["PUT"]


def test_a_policy_file_is_changed_only_when_the_user_agrees(stockade, internet):
    internet.origin("site.test")
    denied = internet.origin("denied.test")
    own = '# Mine.\n[network]\nlearn = true\nallow = ["kept.test"]\ndeny = ["denied.test"]\n'
    file = stockade.write("stockade.toml", own)
    stockade.cli("policy", "trust", "--yes").ok()
    command = ["--", "sh", "-c", "curl -s https://denied.test/; curl -sSf https://site.test/"]

    def answer(word):
        terminal = stockade.terminal(*command)
        terminal.expect(r"\[y/N\]")
        terminal.send(f"{word}\n")
        assert terminal.wait() == 0

    answer("")
    assert file.read_text() == own
    answer("y")

    assert file.read_text().startswith("# Mine.\n")
    network = {"allow": ["kept.test", "read site.test:443"], "deny": ["denied.test"]}
    assert tomllib.loads(file.read_text())["network"] == network
    assert "propos" not in stockade.run(*command).ok().stderr
    assert denied.connections == 0


def test_relative_paths_keep_their_meaning(stockade):
    stockade.write(stockade.folder / "data/file", "mounted")
    policy = stockade.policy('sandbox.mounts = ["data:/data"]')

    proposal = saved(stockade.run(policy, "--learn", "--env=A=b", "--", "true").ok())

    assert stockade.sh("cat /data/file", f"--policy={proposal}").ok().stdout == "mounted"


def test_a_replay_lists_what_would_change(stockade, internet):
    site = internet.origin("site.test")
    internet.origin("private.test", "10.77.0.9")
    stockade.set_secret("KEY")
    script = """
        curl -s -H "Authorization: Bearer $KEY" https://site.test/a
        curl -s -H 'X-HTTP-Method-Override: DELETE' https://site.test/b https://site.test/b
        curl -s https://other.test/ https://private.test/; true
    """
    same = 'network.allow = ["private.test"]\nsecrets = { env = "KEY", hosts = ["site.test"] }'
    stockade.sh(script, stockade.policy(same), "--name=past").ok()

    def check(toml, *flags):
        file = stockade.write("next.toml", toml)
        return stockade.cli("policy", "check", file, "--against=past", *flags)

    assert "nothing would change" in check(same).ok().stderr
    other = 'network.allow = ["read site.test", "other.test", "private.test", "10.77.0.9"]'
    result = check(other, "--json")
    fields = ["change", "host", "path", "rule_before", "rule"]
    changes = json.loads(result.stdout)["changes"]
    assert [[change[name] for name in fields] for change in changes] == [
        ["refused", "site.test", "/b", "secret:KEY", "method-not-allowed"],
        ["loses_key", "site.test", "/a", "secret:KEY", "allow:read site.test"],
        ["allowed", "other.test", None, "host-not-allowed", "allow:other.test"],
        ["allowed", "private.test", "/", "restricted-address", "allow:private.test"],
    ]
    assert (result.status, changes[0]["count"]) == (1, 2)
    assert re.search(r"refused +GET site.test:443/b +2 times", check(other).stdout)
    assert stockade.cli("policy", "check", "next.toml", "--against=nobody").status == 2
    assert len(site.requests) == 3
