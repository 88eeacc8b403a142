"""Evidence for blame"""

import contextlib
from pathlib import Path
from unittest import mock

from benchmarks.harness import duration
from dash_sandboxes import Sandbox, _guest
from dash_sandboxes._channel import guests
from dash_sandboxes._engines.podman import guest as mounted_guest
from tests import support

WITHOUT, WITH, EVERY_TIME = "No evidence", "As shipped", "With a look for every call"
NO_REPORTS = "void room_report(void) {}\nvoid room_measure_written(char **a) { (void)a; }\n"


def build_guest(folder, *, reports):
    """Both are built here, so that they differ in nothing else."""
    folder.mkdir(mode=0o755)
    sources = sorted(Path(_guest.__file__).parent.glob("*.c"))
    if not reports:
        (folder / "room.c").write_text(NO_REPORTS)
        sources = [folder / "room.c", *(file for file in sources if file.name != "room.c")]
    support.run("cc", "-std=c11", "-O2", "-static", "-o", folder / "guest", *sources)
    return folder


async def no_review(*_):
    pass


async def run(bench):
    async with contextlib.AsyncExitStack() as stack:
        boxes = {}
        for name in (WITHOUT, WITH):
            folder = build_guest(bench.scratch / str(len(boxes)), reports=name == WITH)
            with mock.patch.object(mounted_guest, "guest_folder", return_value=folder):
                boxes[name] = await stack.enter_async_context(Sandbox(support.DEBIAN))
        boxes[EVERY_TIME] = boxes[WITH]
        idle = boxes[WITHOUT]._running.services["default"].blame
        idle.review = idle.call_sent = no_review
        stack.enter_context(mock.patch.object(guests, "_ending", guests._ending))
        ending, judge = guests._ending, boxes[WITH]._running.services["default"].blame

        async def measure(call):
            def contender(name):
                async def ten_calls():
                    guests._ending = (lambda *_: None) if name == WITHOUT else ending
                    for _ in range(10):
                        if name == EVERY_TIME:
                            judge._next_look_at = 0
                        await call(boxes[name])

                return ten_calls

            times = await bench.interleave({name: contender(name) for name in boxes}, rounds=300)
            return {name: seconds / 10 for name, seconds in times.items()}

        calls = {
            "`exec` of `echo`": await measure(lambda box: box.exec(["echo", "hello"])),
            "A small write": await measure(lambda box: box.write_file("file", "x" * 1000)),
        }

    bench.table(
        ["", *calls], [[name, *(duration(each[name]) for each in calls.values())] for name in boxes]
    )
    for what, times in calls.items():
        bench.target(f"{what}: cost of the evidence", times[WITH] / times[WITHOUT], at_most=1.05)
