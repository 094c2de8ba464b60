"""What the tests of Declaw's unmodified clients share."""

import json
import shlex

from declaw import Sandbox

from harness.process import wait_until

EMAIL = "ada.lovelace@corp.test"


def status(sandbox: Sandbox, url: str, *flags: str) -> int:
    """Of one request from inside, or 0 if it got no reply."""
    words = ["curl", "-s", "-o/dev/null", "-w%{http_code}", *flags, url]
    return int(sandbox.commands.run(shlex.join(words)).stdout)


def post(sandbox: Sandbox, text: str, url: str = "https://api.test/") -> int:
    # From a file, so that the command itself holds nothing to refuse.
    sandbox.files.write("/tmp/body", json.dumps({"note": text}))
    return status(sandbox, url, "--json", "@/tmp/body")


def heard(origin) -> str:
    return json.loads(origin.requests[-1].body)["note"]


def output(sandbox: Sandbox, line: str) -> str:
    result = sandbox.commands.run(line)
    assert result.exit_code == 0, result
    return result.stdout


def refusal(reply, expected: int) -> str:
    assert reply.status_code == expected, reply.text
    return reply.json()["message"]


def build(client, alias: str, **template) -> dict:
    """To its end, without the three seconds between the official client's polls."""
    reply = client.post("/templates/build", json={"alias": alias, "template": template})
    assert reply.status_code == 202, reply.text
    return finished(client, reply.json()["build_id"])


def finished(client, build_id: str) -> dict:
    def ended():
        state = client.get(f"/templates/builds/{build_id}").json()
        return state["status"] != "building" and state

    return wait_until(ended, "the build's end")
