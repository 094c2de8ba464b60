"""`--disk` in a namespace sandbox: every place that it can write to, and ways to hide a file."""

import pytest

from harness import only_as

LIMIT = "--disk=16MiB"
IMAGE = ["--image=base", "--isolation=namespace"]


def fill(path: str, mebibytes: int) -> str:
    return f"head -c {mebibytes}M /dev/zero > {path}"


def assert_ended_for_disk(result) -> None:
    assert result.status == 137, result
    assert "disk limit of 16 MiB" in result.stderr
    assert "raise it with --disk" in result.stderr


def test_every_place_counts_towards_one_limit(stockade):
    stockade.use_review()
    shared = stockade.mkdir(stockade.folder / "shared")
    stockade.write(shared / "already", bytes(20 << 20))
    flags = [LIMIT, "--home=kept", f"--mount={shared}:/tmp/shared:rw"]
    places = ["in-review", "~/file", "/tmp/shared/file", "/tmp/file", "/dev/shm/file"]

    def spread(mebibytes, name):
        return "; ".join(fill(place + name, mebibytes) for place in places)

    control = stockade.sh(spread(3, "1"), *flags).ok()
    # Without any one of them it would fit. It has ended before a routine look could come.
    assert_ended_for_disk(stockade.sh(f"{spread(3, '2')}; {fill('/var/tmp/last', 2)}", *flags))

    assert "disk 16 MiB by meter" in control.stderr
    assert stockade.recorded(rule="limit.disk")["detail"]["limit"] == 16 << 20
    assert stockade.audit(rule="sandbox.end")[-1]["detail"]["outcome"] == "out_of_disk"
    assert "in-review2" in stockade.cli("diff").stdout


@only_as("user")
@pytest.mark.parametrize(
    "hiding",
    [
        "cd; mkdir closed; exec 3> closed/file; chmod 0 closed; {write} >&3; sleep {wait}",
        "sudo sh -c 'exec 3> /root/file; rm /root/file; {write} >&3; sleep {wait}'",
    ],
    ids=["closed folder", "deleted by root"],
)
def test_hidden_files_count(stockade, hiding):
    stockade.add_base_image()

    def attempt(mebibytes, wait):
        script = hiding.format(write=f"head -c {mebibytes}M /dev/zero", wait=wait)
        return stockade.sh(script, LIMIT, *IMAGE)

    attempt(8, 0.2).ok()
    assert_ended_for_disk(attempt(24, 50))
    assert not list((stockade.state / "layers").iterdir())


@only_as("user")
def test_empty_files_count_and_space_cannot_be_reserved(stockade):
    reserve = "fallocate -l 8M reserved"
    untraced = stockade.policy("audit.files = false")

    stockade.sh(f"{reserve} && rm reserved").ok()
    assert "not supported" in stockade.sh(reserve, LIMIT).failed().stderr
    stockade.sh(f"{reserve} --posix && test -s reserved", LIMIT).ok()
    assert_ended_for_disk(stockade.sh("seq 5000 | xargs touch", LIMIT, untraced))
    stockade.sh("cd /tmp; seq 2000 | xargs touch", LIMIT, untraced).ok()
    assert_ended_for_disk(stockade.sh("cd /tmp; seq 5000 | xargs touch", LIMIT, untraced))


@only_as("user")
def test_how_far_a_writer_gets(stockade, soak):
    limit, most = soak.size(short=(16, 64), full=(256, 2048))

    result = stockade.sh(f"{fill('big', most)}; sleep 50", f"--disk={limit}MiB")

    assert (result.status, "ran out of disk" in result.stderr) == (137, True)
    written = (stockade.workspace / "big").stat().st_size >> 20
    assert written >= limit - 1
    soak.report(f"disk: a writer at full speed was ended {written - limit} MiB past {limit} MiB")
