"""A program may fork at any moment, and its children may live for hours."""

from tests.runtime.programs import printed_by

QUIET = {"PYTHONWARNINGS": "ignore::DeprecationWarning"}

# `linger` keeps a thread at the worst moment until the pool is open. Where forks are held back at
# that moment, the pool cannot open, and it goes on after a second.
FORK_AT_THE_WORST_MOMENT = """
        import multiprocessing, os, socket, subprocess, threading
        from concurrent.futures import ThreadPoolExecutor
        reached, forked = threading.Event(), threading.Event()
        def linger(made):
            reached.set()
            forked.wait(1)
            return made
        def open_pool():
            reached.wait()
            pool = multiprocessing.get_context("fork").Pool(2)
            forked.set()
            return pool
"""


def test_a_pool_that_opens_while_a_process_starts_does_not_hold_that_up():
    program = """
        from dash_sandboxes._runtime.loop import call_sync
        from dash_sandboxes._runtime.processes import run_process
        fork_exec = subprocess._fork_exec  # Popen's pipe is open at both ends around this
        subprocess._fork_exec = lambda *arguments: linger(fork_exec(*arguments))
        running = ThreadPoolExecutor().submit(call_sync, run_process("echo", "started"))
        with open_pool() as pool:
            print(running.result(60).stdout.strip(), pool.apply(abs, [-1]))
    """
    assert printed_by(FORK_AT_THE_WORST_MOMENT + program, env=QUIET) == ["started 1"]


def test_a_pool_that_opens_while_a_channel_is_made_keeps_neither_end():
    program = """
        from dash_sandboxes._runtime.spawning import socket_pair
        socketpair = socket.socketpair
        socket.socketpair = lambda **options: linger(socketpair(**options))
        making = ThreadPoolExecutor().submit(socket_pair)
        with open_pool():
            ours, theirs = making.result()
            theirs.close()
            ours.settimeout(20)
            print(ours.recv(1))
    """
    assert printed_by(FORK_AT_THE_WORST_MOMENT + program, env=QUIET) == ["b''"]


def test_threads_run_sandboxes_while_a_pool_is_open(busybox_image, no_leftovers):
    program = f"""
        from dash_sandboxes import SyncSandbox
        def sample(number):
            with SyncSandbox({busybox_image!r}) as box:
                return box.exec(["echo", str(number)]).stdout.strip()
        sample(0)
        fork_exec = subprocess._fork_exec
        subprocess._fork_exec = lambda *arguments: linger(fork_exec(*arguments))
        results = ThreadPoolExecutor(4).map(sample, range(4), timeout=80)
        with open_pool():
            print(*results)
    """
    assert printed_by(FORK_AT_THE_WORST_MOMENT + program, env=QUIET) == ["0 1 2 3"]
