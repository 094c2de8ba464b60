"""Makes system calls with harmless arguments, and prints each one's result as JSON."""

import ctypes
import errno
import fcntl
import json
import os
import platform
import socket
import stat
import termios

libc = ctypes.CDLL(None, use_errno=True)
NUMBERS = {
    "x86_64": {"bpf": 321, "keyctl": 250, "finit_module": 313},
    "aarch64": {"bpf": 280, "keyctl": 219, "finit_module": 273},
}[platform.machine()] | {"io_uring_setup": 425, "clone3": 435, "fsopen": 430}


def raw(name):
    # Arguments that no kernel accepts, so nothing is made even where the call is allowed.
    if libc.syscall(NUMBERS[name], -1, 0, 0, 0, 0) < 0:
        raise OSError(ctypes.get_errno(), name)


def in_child(action):
    if (pid := os.fork()) == 0:
        try:
            action()
        except OSError as error:
            os._exit(error.errno)
        os._exit(0)
    if code := os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]):
        raise OSError(code, "child")


def set_user_id():
    with open("plain-file", "w"):
        os.chmod("plain-file", 0o755 | stat.S_ISUID)
    os.chmod("plain-file", 0o755)


CALLS = {name: lambda name=name: raw(name) for name in NUMBERS} | {
    "user_namespace": lambda: in_child(lambda: os.unshare(os.CLONE_NEWUSER)),
    # On a pipe, so that no terminal is touched: allowed, it answers ENOTTY.
    "terminal_injection": lambda: fcntl.ioctl(os.pipe()[0], termios.TIOCSTI, b" "),
    "netfilter_socket": lambda: socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, 12).close(),
    "setuid_file": set_user_id,
    "tcp_socket": lambda: socket.socket().close(),
}


def outcome(call):
    try:
        call()
    except OSError as error:
        return errno.errorcode[error.errno]
    return "ok"


print(json.dumps({name: outcome(call) for name, call in CALLS.items()}))
