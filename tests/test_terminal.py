"""Behaviour 27: a real terminal."""

import shlex
import termios

from harness import wait_until

CTRL_C, CTRL_D, CTRL_Z = "\x03", "\x04", "\x1a"


def user_shell(stockade):
    """An interactive shell on the host, and the words that start a sandbox from it."""
    terminal = stockade.host_terminal("bash", "--norc", "--noediting", "-i", env={"PS1": "host> "})
    terminal.expect("host> ")
    return terminal, shlex.join(stockade.run_command("--name=job", "--quiet", "--"))


def test_the_command_has_a_terminal_with_colours(stockade):
    script = r"test -t 0 -a -t 1 -a -t 2 && stty size && printf '\033[31m%s\033[0m\n' $TERM"
    terminal = stockade.terminal("--", "sh", "-c", script, rows=31, columns=97)

    terminal.expect("31 97\r\n\x1b\\[31mxterm-256color\x1b\\[0m\r\n")
    assert terminal.wait() == 0


def test_a_resize_redraws_a_full_screen_program(stockade):
    program = """
import curses
def main(screen):
    while True:
        screen.clear()
        screen.addstr("size %dx%d." % screen.getmaxyx())
        if screen.getch() == ord("q"):
            return
curses.wrapper(main)
"""
    terminal = stockade.terminal("--", "python", "-c", program)
    terminal.expect(r"size 24x80\.")

    terminal.resize(40, 120)

    terminal.expect(r"size 40x120\.")
    terminal.send("q")
    assert terminal.wait() == 0


def test_ctrl_c_reaches_the_command_and_leaves_the_gateway_up(stockade, internet):
    origin = internet.origin("site.test")
    script = "trap 'curl -sSf https://site.test/after; exit 3' INT; echo ready; read line"
    terminal = stockade.terminal("--allow=site.test", "--", "sh", "-c", script)
    terminal.expect("ready")

    terminal.send(CTRL_C)

    assert terminal.wait() == 3
    assert origin.paths == ["/after"]


def test_ctrl_z_then_fg_resumes(stockade):
    terminal, run = user_shell(stockade)
    modes = terminal.modes()
    terminal.send(f"{run} sh -c 'echo $((6*7)); read line; echo got $line'\n")
    terminal.expect("42")

    terminal.send(CTRL_Z)

    terminal.expect("Stopped")
    assert terminal.modes() == modes
    assert "suspended" in stockade.cli("ps").ok().stdout
    terminal.send("fg\n")
    wait_until(lambda: terminal.modes() != modes, "the terminal to be taken back")
    terminal.send("more\r")
    terminal.expect("got more")
    terminal.expect("host> ")


def test_a_suspended_sandbox_can_be_killed(stockade):
    terminal, run = user_shell(stockade)
    terminal.send(f"{run} sh -c 'echo $((6*7)); sleep 600'\n")
    terminal.expect("42")
    terminal.send(CTRL_Z)
    terminal.expect("Stopped")

    stockade.cli("kill", "job").ok()

    assert stockade.cli("ps", "--json").ok().stdout == "[]\n"


def test_a_shell_inside_has_job_control(stockade):
    terminal = stockade.terminal("--env=PS1=guest> ", "--", "bash", "--norc", "-i")
    terminal.expect("guest> ")
    terminal.send("sh -c 'echo $((6*7)); read line; echo got $line'\r")
    terminal.expect("42")

    terminal.send(CTRL_Z)
    terminal.expect("Stopped")
    terminal.expect("guest> ")
    terminal.send("fg\r")
    terminal.expect("read line")
    terminal.send("more\r")
    terminal.expect("got more")
    terminal.expect("guest> ")

    terminal.send("exit 5\r")
    assert terminal.wait() == 5


def test_the_terminal_is_restored_however_the_command_ends(stockade):
    terminal = stockade.terminal("--", "sh", "-c", "stty raw -echo; echo ready; read a; kill -9 $$")
    terminal.expect("ready")
    assert terminal.modes() != terminal.initial_modes

    terminal.send("\n")

    assert terminal.wait() == 137
    assert terminal.modes() == terminal.initial_modes


def test_the_guest_cannot_type_into_the_users_terminal(stockade):
    program = """
import fcntl, os, termios
try:
    for key in b"echo $((6*7))\\n":
        fcntl.ioctl(0, termios.TIOCSTI, bytes([key]))
except OSError as error:
    print("refused", error.errno)
print("terminals", *sorted(os.listdir("/dev/pts")))
"""
    stockade.write("typist.py", program)
    terminal, run = user_shell(stockade)

    terminal.send(f"{run} python typist.py\n")
    terminal.expect("terminals 0 ptmx\r\n")
    terminal.expect("host> ")
    terminal.send("echo $((5*5))\n")
    terminal.expect("25")
    assert "42\r\n" not in terminal.screen.text

    # Outside, the same program gets through, unless this kernel forbids it to everyone.
    terminal.send("python typist.py\n")
    terminal.expect("42\r\n|refused 5")


def test_in_a_pipeline_the_terminal_is_left_alone_until_it_is_needed(stockade):
    terminal, run = user_shell(stockade)
    modes = terminal.modes()
    script = "echo $((6*7)); read a; stty -echo; echo $((5*5)); read b; echo got $a ${#b}"
    terminal.send(f"{run} sh -c '{script}' | cat\n")
    terminal.expect("42")
    assert terminal.modes() == modes

    terminal.send("shown\n")
    terminal.expect("25")
    wait_until(lambda: not terminal.modes()[3] & termios.ECHO, "the echo to be turned off")
    terminal.send("hidden\n")

    terminal.expect("got shown 6")
    terminal.expect("host> ")
    assert terminal.screen.text.count("shown") == 2
    assert "hidden" not in terminal.screen.text
    assert terminal.modes() == modes


def test_in_the_background_it_does_not_take_the_terminal(stockade):
    terminal, run = user_shell(stockade)
    modes = terminal.modes()

    terminal.send(f"{run} sh -c 'echo $((6*7)); sleep 600' &\n")
    terminal.expect("42")
    terminal.send("jobs\n")

    terminal.expect("Running")
    assert terminal.modes() == modes
    stockade.cli("kill", "job").ok()


def test_ctrl_c_stops_a_calling_script_too(stockade):
    run = shlex.join(stockade.run_command("--", "sh", "-c", "echo ready; exec sleep 600"))
    terminal = stockade.host_terminal("bash", "-c", f"{run} < /dev/null; echo carried on")
    terminal.expect("ready")

    terminal.send(CTRL_C)

    assert terminal.wait() == -2
