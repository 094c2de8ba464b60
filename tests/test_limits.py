"""Memory, CPU and process limits, by cgroup or by rlimit. soak/test_exhaustion*.py has the rest."""

import os


def mechanism(stockade, limit):
    limits = stockade.audit(rule="sandbox.start")[0]["detail"]["limits"]
    return next(entry["by"] for entry in limits if entry["limit"] == limit)


def test_memory(stockade):
    allocate = "data = b'x' * (400 << 20)"

    refused = stockade.python(allocate, "--memory=200MiB").failed()

    by = mechanism(stockade, "memory")
    assert by == ("cgroup" if stockade.is_root else "rlimit")
    assert "memory 200 MiB" in refused.stderr
    assert f"by {by}" in refused.stderr
    assert ("--memory" if by == "cgroup" else "MemoryError") in refused.stderr
    stockade.python(allocate, "--memory=1GiB").ok()


def test_files_in_memory_count_too(stockade):
    fill = "head -c 150M /dev/zero > /tmp/big"

    stockade.sh(fill, "--memory=100MiB").failed()
    stockade.sh(fill, "--memory=1GiB").ok()


def test_processes(stockade):
    count = """
        import os, signal
        made = 0
        try:
            while made < 60:
                if os.fork() == 0:
                    signal.pause()
                made += 1
        except BlockingIOError:
            pass
        print(made)
    """

    # PID 1 and the program itself are the other two.
    stopped = stockade.python(f"{count}    exit(1)", "--processes=20", "--user=root").failed()
    assert (stopped.stdout, "raise it with --processes" in stopped.stderr) == ("18\n", True)
    assert mechanism(stockade, "processes") == ("cgroup" if stockade.is_root else "rlimit")
    assert stockade.python(count).ok().stdout == "60\n"


def test_cpus(stockade):
    shell = stockade.shell("--cpus=0.5", "--name=box")
    widen = "taskset -p ffffffff $$"

    if stockade.is_root:
        assert mechanism(stockade, "cpus") == "cgroup"
        groups = f"/sys/fs/cgroup -path '*/stockade-{shell.pid}-*'"
        files = rf"find {groups} \( -name cpu.max -o -name cpu.cfs_quota_us \) -exec cat {{}} +"
        assert stockade.host("sh", "-c", files).stdout.split()[0] == "50000"
    else:
        assert mechanism(stockade, "cpus") == "affinity"
        shell.do(widen).failed()
        assert shell.do("nproc").stdout.strip() == "1"
    assert int(stockade.sh(f"{widen} >&2 && nproc").ok().stdout) >= len(os.sched_getaffinity(0))
