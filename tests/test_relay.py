"""TCP that is not HTTP is relayed when allowed, and recorded."""

import pytest

from harness import Stockade
from mocks import daemons
from mocks.sockets import TcpServer


@pytest.fixture
def server_account(stockade, machine):
    """Made after `stockade`, so that the user's entry in /etc/passwd names this home."""
    account = Stockade(machine, "user")
    yield account
    account.close()


def test_postgresql(stockade, internet, server_account):
    daemons.postgres(server_account, internet.host("db.test"), internet.authority, "db.test")
    stockade.write("root.crt", internet.authority.cert_pem.bytes())

    def query(allow, options):
        database = f"host=db.test user=agent dbname=postgres {options}"
        return stockade.run("--allow", allow, "--", "psql", database, "-Atc", "select 6 * 7")

    assert query("db.test:5432", "sslmode=disable").ok().stdout == "42\n"
    # The server's own certificate: its TLS, begun in mid-connection, is not opened.
    assert query("db.test:5432", "sslmode=verify-full sslrootcert=root.crt").ok().stdout == "42\n"
    stockade.recorded(kind="connect", verdict="allow", host="db.test", port=5432)

    assert "refused" in query("db.test", "sslmode=disable").failed().stderr
    stockade.recorded(kind="connect", verdict="deny", host="db.test", port=5432)


def test_ssh(stockade, internet, server_account):
    stockade.host("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", "key").ok()
    public_key = (stockade.workspace / "key.pub").read_text()
    daemons.ssh(server_account, internet.host("ssh.test"), 2222, public_key)
    login = f"{server_account.account.name}@ssh.test"
    command = ["ssh", "-p2222", "-i", "key", "-oStrictHostKeyChecking=no", login, "tr a-z A-Z"]

    allowed = stockade.run("--allow=ssh.test:2222", "--", *command, input="canary")
    assert allowed.ok().stdout == "CANARY"
    stockade.recorded(kind="connect", verdict="allow", host="ssh.test", port=2222)

    assert "refused" in stockade.run("--allow=ssh.test", "--", *command).failed().stderr
    stockade.recorded(kind="connect", verdict="deny", host="ssh.test", port=2222)


def test_a_server_that_speaks_first_is_heard(stockade, internet):
    internet.keep(TcpServer(internet.host("mail.test"), 25, lambda c: c.sendall(b"220 ready\r\n")))
    code = """
        import socket
        print(socket.create_connection(("mail.test", 25)).makefile().read())
    """

    assert stockade.python(code, "--allow=mail.test:25").ok().stdout.strip() == "220 ready"
    stockade.recorded(kind="connect", verdict="allow", host="mail.test", port=25)


def test_a_half_closed_connection_still_delivers_the_reply(stockade, internet):
    def count(connection):
        with connection.makefile("rb") as stream:
            connection.sendall(b"%d" % len(stream.read()))

    internet.keep(TcpServer(internet.host("count.test"), 7000, count))
    code = """
        import socket
        connection = socket.create_connection(("count.test", 7000))
        connection.sendall(bytes(5_000_000))
        connection.shutdown(socket.SHUT_WR)
        print(connection.makefile().read())
    """

    assert stockade.python(code, "--allow=count.test:7000").ok().stdout == "5000000\n"


def test_a_server_on_the_sandboxs_own_loopback_works_and_the_hosts_is_out_of_reach(
    stockade, internet
):
    on_the_host = internet.tcp_echo("local.test", 7001, "127.0.0.1")
    code = """
        import socket
        with socket.create_server(("127.0.0.1", 7000)) as server:
            socket.create_connection(("localhost", 7000)).sendall(b"inside")
            print(server.accept()[0].recv(100).decode())
        print(socket.socket().connect_ex(("127.0.0.1", 7001)) != 0)
    """

    assert stockade.python(code).ok().stdout.split() == ["inside", "True"]
    assert on_the_host.connections == 0
    assert stockade.python(code, "--host-port=7001").ok().stdout.split() == ["inside", "False"]
