"""Calls from finalizers, and while Python ends."""

import sys

from tests import support

PROGRAM = """
import atexit, gc, sys, time
from dash_sandboxes import SyncSandbox
from dash_sandboxes._runtime import loop

class Owner:
    def __init__(self):
        self.box, self.cycle = SyncSandbox(sys.argv[1]), self
        self.box.start()

    def __del__(self):
        try:
            self.box.exec("true")
        except RuntimeError:
            self.box.stop()

gc.disable()
kept, dropped = Owner(), Owner().box
loop._loop.call_soon_threadsafe(gc.collect)  # as any allocation there may
while dropped.status != "stopped":
    time.sleep(0.02)
dropped.stop()
kept.box.write_file("result", "saved at exit")
atexit.register(kept.box.download, "result", sys.argv[2])
"""


def test_no_finalizer_hangs_and_an_exit_handler_may_download(busybox_image, tmp_path):
    before = support.leftovers()
    done = support.run(sys.executable, "-c", PROGRAM, busybox_image, tmp_path / "result")
    assert "Traceback" not in done.stderr
    assert (tmp_path / "result").read_text() == "saved at exit"
    support.wait_until(lambda: support.leftovers() == before)
