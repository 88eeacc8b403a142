"""A terminal needs a /dev/pts of the sandbox's own, which each engine makes in its own way."""

import signal

from dash_sandboxes import SyncSandbox
from tests import support
from tests.channel.forwarding import page


def test_a_user_runs_a_server_from_a_shell_and_the_host_reaches_it(bare):
    with SyncSandbox(bare(user="agent")) as box:
        shell = box.spawn(["sh"], env={"PS1": "ready> "}, tty=True)

        def answer(keys):
            shell.write(keys)
            return shell.stdout.readuntil("\nready> ", timeout=60)  # and not one drawn again

        shell.stdout.readuntil("ready> ", timeout=60)
        shell.resize(30, 100)
        assert b"\nagent 30 100 xterm\r" in answer("echo $(stat -c %U $(tty); stty size) $TERM\n")
        port = box.forward(8000)
        assert page(port) is None
        shell.write("echo served >index.html; httpd -f -p 127.0.0.1:8000\n")
        assert support.wait_until(lambda: page(port)) == "served\n"
        answer("\x03")
        assert page(port) is None
        shell.close_stdin()
        assert shell.wait(60) == 128 + signal.SIGINT
