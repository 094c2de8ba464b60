"""What the meters see of processes, where no cgroup holds a limit."""

import time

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
def test_nor_does_a_pause_in_the_middle_of_a_start(stockade):
    # The child spends nearly all of each round on these actions, in its parent's memory.
    program = f"""
import os
held = b"x" * {150 * MIB}
actions = [(os.POSIX_SPAWN_OPEN, 9, "/usr/" + "bin/../" * 500, os.O_RDONLY, 0)] * 200
print("ready", flush=True)
while not os.path.exists("done"):
    os.waitpid(os.posix_spawn("/bin/true", ["true"], {{}}, file_actions=actions), 0)
"""
    agent = stockade.start("--name=box", "--memory=256MiB", "--", "/usr/bin/python3", "-c", program)
    agent.expect("ready")

    stockade.cli("pause", "box").ok()
    # Nothing shows that the meter has looked, which at rest it does every two seconds.
    time.sleep(3.5)
    stockade.write("done", "")
    stockade.cli("resume", "box").ok()

    agent.wait().ok()


@only_as("user")
def test_a_fork_that_lasts_is_counted(stockade):
    def fork(mebibytes, seconds):
        hold = f"held = b'x' * {mebibytes * MIB}; time.sleep({seconds})"
        return python(stockade, f"import os, time; os.fork(); {hold}", "--memory=256MiB")

    fork(100, 1.5).ok()
    assert "memory limit of 256 MiB" in fork(150, 50).failed().stderr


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
