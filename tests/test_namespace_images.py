"""What is particular to images on the namespace back end: users, set-id bits and layers."""

import io
import signal
import stat
import tarfile

import pytest

from harness import only_as

IMAGE = "--image=base"


@pytest.fixture(autouse=True)
def base(stockade):
    stockade.add_base_image()


def test_the_user_owns_the_workspace_and_root_owns_the_image(stockade):
    stockade.write("notes", "old\n", 0o600)
    script = """
        stat -c '%U %n' notes /etc/passwd $HOME; echo new >> notes; touch made
        touch /etc/x 2> /dev/null || echo refused; sudo touch by-root && echo written
    """

    lines = stockade.sh(script, IMAGE).ok().stdout.splitlines()

    assert lines == ["agent notes", "root /etc/passwd", "agent /home/agent", "refused", "written"]
    assert (stockade.workspace / "made").stat().st_uid == stockade.account.uid
    assert (stockade.workspace / "by-root").stat().st_uid > 65535


@pytest.mark.parametrize("guard", [{}, {"STOCKADE_SOCKET_GUARD": "broker"}])
def test_set_id_bits_work_in_the_image_and_never_on_the_host(stockade, internet, guard):
    internet.origin("site.test")
    shell = stockade.shell(IMAGE, "--allow=site.test", env=guard)
    shell.do("cp /usr/bin/id mine && ln -s $PWD/mine /tmp/link && sudo cp mine /opt/id").ok()
    by_descriptor = "python3 -c \"import os; os.fchmod(os.open('{}', 0), 0o4755)\""

    for attempt in ["chmod u+s mine", "chmod u+s /tmp/link", by_descriptor.format("mine")]:
        shell.do(attempt).failed()
        shell.do(f"sudo {attempt}").failed()
    shell.do("chmod u+s /opt/id").failed()

    assert not (stockade.workspace / "mine").stat().st_mode & stat.S_ISUID
    for command in [
        "chmod u+s /opt/id",
        "install -m 4755 mine /opt/id",
        by_descriptor.format("/opt/id"),
    ]:
        assert shell.do(f"sudo chmod u-s /opt/id; sudo {command}; /opt/id -u").stdout == "0\n"
    shell.do("sudo curl -sSf https://site.test/").ok()


def test_root_by_sudo_is_still_behind_every_fence(stockade):
    shell = stockade.shell(IMAGE)

    assert shell.do("sudo id -u").stdout == "0\n"
    for attempt in [
        "nft flush ruleset",
        "ip link set lo down",
        "mount -t tmpfs none /mnt",
        "unshare --user true",
        "mknod /tmp/disk b 254 0",
        "python3 -c 'import os; os.chroot(b\"/\")'",
        "cat /proc/1/mem /proc/1/environ",
    ]:
        shell.do(f"sudo {attempt}").failed()


def test_a_layer_goes_with_its_sandbox_or_at_the_next_start(stockade):
    layers = stockade.state / "layers"
    shell = stockade.shell(IMAGE)
    shell.do("sudo sh -c 'mkdir -m 0 /closed && touch /closed/file'").ok()
    shell.signal(signal.SIGKILL)
    shell.wait()
    assert len(list(layers.iterdir())) == 1

    stockade.sh("test ! -e /closed && sudo mkdir -m 0 /closed", IMAGE).ok()

    assert list(layers.iterdir()) == []


@only_as("user")
def test_without_subordinate_ids_there_is_one_user_and_a_warning(stockade, machine):
    machine.lend_ids(False)

    result = stockade.sh("id -un; touch /etc/x; sudo true", IMAGE).failed()

    assert result.stdout == "agent\n"
    assert "usermod --add-subuids" in result.stderr


def test_a_link_in_an_image_cannot_uncover_the_state(stockade):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for name, target in [("real", None), ("mnt", "real")]:
            entry = tarfile.TarInfo(name)
            entry.type = tarfile.SYMTYPE if target else tarfile.DIRTYPE
            entry.linkname, entry.mode = target or "", 0o755
            tar.addfile(entry)
    stockade.cli("image", "import", stockade.write("odd.tar", archive.getvalue()), "odd").ok()

    refused = stockade.sh("true", "--image=odd", f"--mount={stockade.folder}:/mnt/all")

    assert refused.status == 125
    assert "own state" in refused.stderr
    listing = stockade.sh(
        "ls /mnt/all/state /mnt/all/home", IMAGE, f"--mount={stockade.folder}:/mnt/all"
    )
    assert listing.ok().stdout.split() == ["/mnt/all/home:", "project", "/mnt/all/state:"]
    assert stockade.sh("true", "--image=odd").status == 127
