"""--publish, --host-port, and the sandbox's own loopback."""

import socket
import urllib.request

import pytest

from mocks.sockets import TcpServer, echo


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def serve(stockade, address, port, *flags):
    stockade.write("index.html", "from the sandbox")
    command = ["python", "-u", "-m", "http.server", "--bind", address, port]
    server = stockade.start(*flags, "--", *command)
    server.expect("Serving HTTP")
    return server


@pytest.mark.parametrize("address", ["127.0.0.1", "::1", "0.0.0.0"])
def test_a_published_port_opens_on_the_hosts_loopback_only(stockade, internet, address):
    port = free_port()
    serve(stockade, address, 8000, f"--publish={port}:8000")

    with urllib.request.urlopen(f"http://localhost:{port}/") as reply:
        assert reply.read() == b"from the sandbox"

    for closed in [(internet.host("this-machine.test"), port), ("127.0.0.1", 8000)]:
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(closed)
    stockade.wait_for_event(kind="connect", rule="sandbox.publish", port=8000)
    assert "a connection to the sandbox's own port" in stockade.cli("audit", "leaks").stdout


def test_a_busy_host_port_refuses_the_launch(stockade):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        refused = stockade.sh("true", f"--publish={port}")

    assert refused.status == 125
    assert f"--publish HOST_PORT:{port}" in refused.stderr
    stockade.sh("true", f"--publish={port}").ok()


def test_only_the_named_host_port_is_reached(stockade, internet):
    named, other = (internet.keep(TcpServer("127.0.0.1", 0, echo)) for _ in range(2))

    def probe(server):
        command = ["python", stockade.client("probe.py"), "tcp", "localhost", server.port]
        return stockade.run(f"--host-port={named.port}", "--", *command).ok().stdout.strip()

    assert probe(named) == "canary"
    assert probe(other) == "ECONNREFUSED"

    assert (named.connections, other.connections) == (1, 0)
    stockade.recorded(kind="connect", verdict="allow", port=named.port)


def test_servers_on_the_sandboxes_own_loopback_work(stockade):
    program = """
        import socket
        own_name = socket.gethostname()
        for listen, name in [("", "localhost"), ("::1", "::1"), ("", own_name)]:
            family = socket.AF_INET6 if ":" in listen else socket.AF_INET
            with socket.create_server((listen, 80), family=family) as server:
                socket.create_connection((name, 80)).sendall(b"tcp")
                print(server.accept()[0].recv(9).decode())
        server = socket.socket(type=socket.SOCK_DGRAM)
        server.bind(("127.0.0.1", 5353))
        socket.socket(type=socket.SOCK_DGRAM).sendto(b"udp", ("127.0.0.1", 5353))
        print(server.recv(9).decode())
    """

    assert stockade.python(program, "--allow=*").ok().stdout.split() == ["tcp"] * 3 + ["udp"]
    assert stockade.audit(verdict="deny") == []
