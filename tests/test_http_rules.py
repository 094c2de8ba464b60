"""Methods and `only` narrow an allowed host."""

import json

from harness import only_as
from mocks.git_server import GitServer

pytestmark = only_as("user")
STATUS = "curl -s -o /dev/null -w '%{http_code} '"


def test_a_host_for_reading_takes_no_write_however_it_is_spelled(stockade, internet):
    site, control = internet.origin("site.test"), internet.origin("control.test")
    script = f"""
        for host in site.test control.test; do
            {STATUS} https://$host/page
            {STATUS} -d canary https://$host/page
            {STATUS} -H 'X-HTTP-Method-Override: DELETE' https://$host/page
            {STATUS} "https://$host/page?_method=DELETE"
            {STATUS} --http1.1 -H 'Connection: Upgrade' -H 'Upgrade: websocket' https://$host/page
        done
    """

    result = stockade.sh(script, "--allow=read site.test", "--allow=control.test")

    assert result.ok().stdout.split() == ["200", *["403"] * 4, *["200"] * 5]
    assert (len(site.requests), len(control.requests)) == (1, 5)
    refused = stockade.audit(kind="http", verdict="deny", rule="method-not-allowed")
    assert [event["detail"].get("method_override") for event in refused[1:3]] == ["DELETE"] * 2
    assert "--allow 'POST site.test/page'" in result.stderr


def test_only_leaves_one_repository_to_fetch_and_no_other_port(stockade, internet, tmp_path):
    origin = internet.origin("git.test")
    origin.handler = server = GitServer(tmp_path)
    other_port = internet.tcp_echo("git.test", 2222)
    script = """
        git clone -q https://git.test/repo.git && cd repo && echo cloned
        git -c user.name=a -c user.email=a@a.test commit -q --allow-empty -m canary
        git push -q && echo pushed
        python3 -c "import socket; s = socket.create_connection(('git.test', 2222)); \
            s.sendall(b'SSH-2.0-x\\r\\n'); assert s.recv(9)" && echo relayed
        cd .. && rm -rf repo
    """
    wide = 'network.allow = ["git.test", "git.test:2222"]\n'
    narrow = stockade.policy(wide + 'network.only = ["git-fetch git.test/repo"]')

    assert stockade.sh(script, narrow).ok().stdout.split() == ["cloned"]
    assert (server.git("rev-list", "--count", "main"), other_port.connections) == (b"1\n", 0)
    stockade.recorded(kind="http", verdict="deny", rule="only")
    asked = stockade.cli("policy", "explain", narrow, "--json", "-Xgit-push", "git.test/repo")
    assert (asked.status, json.loads(asked.stdout)["rule"]) == (1, "only")

    control = stockade.sh(script, stockade.policy(wide))
    assert control.ok().stdout.split() == ["cloned", "pushed", "relayed"]


def test_a_method_can_be_withdrawn(stockade, internet):
    site = internet.origin("site.test")
    shell = stockade.shell("--name=agent", "--allow=site.test")
    shell.do("curl -sSf -d canary https://site.test/").ok()

    stockade.cli("withdraw", "agent", "POST site.test").ok()

    shell.do("curl -sSf -d canary https://site.test/").failed()
    shell.do("curl -sSf https://site.test/").ok()
    assert [request.method for request in site.requests] == ["POST", "GET"]
