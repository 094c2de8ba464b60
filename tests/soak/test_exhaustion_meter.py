"""What the meters see of processes, where no cgroup holds a limit."""

from harness import only_as

MIB = 1 << 20
# The first thread exits, and another keeps what the process holds.
HEADLESS = """
import ctypes, os, threading, time
def hold():
    time.sleep(0.2)
    {take}
    time.sleep({seconds})
    os._exit(0)
threading.Thread(target=hold).start()
ctypes.CDLL(None).pthread_exit(None)
"""


def python(stockade, program: str, limit: str, processes: int = 1):
    stockade.write("program.py", program)
    return stockade.sh("/usr/bin/python3 program.py & " * processes + "wait $!", limit)


@only_as("user")
def test_starting_programs_does_not_count_the_parents_memory_twice(stockade):
    program = f"""
import subprocess
held = b"x" * {150 * MIB}
for _ in range(600):
    subprocess.run(["/bin/true"])
"""
    python(stockade, program, "--memory=256MiB").ok()
    lasting = program + "import time; time.sleep(50)"
    assert python(stockade, lasting, "--memory=256MiB", processes=2).status == 137


@only_as("user")
def test_memory_counts_once_the_first_thread_has_exited(stockade):
    def hold(processes, seconds):
        program = HEADLESS.format(take=f"held = b'x' * {100 * MIB}", seconds=seconds)
        return python(stockade, program, "--memory=256MiB", processes)

    hold(1, 0.5).ok()
    assert "memory limit of 256 MiB" in hold(3, 50).failed().stderr


@only_as("user")
def test_so_does_a_deleted_file(stockade):
    def hold(mebibytes, seconds):
        take = f"file = open('x', 'wb'); os.remove('x'); file.write(bytes({mebibytes * MIB}))"
        return python(stockade, HEADLESS.format(take=take, seconds=seconds), "--disk=16MiB")

    hold(8, 0.2).ok()
    assert "disk limit of 16 MiB" in hold(24, 50).failed().stderr
