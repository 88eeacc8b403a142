"""The private loop, and the ways onto it from asyncio, trio and threads."""

import asyncio
import contextvars
import queue
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest
import sniffio

from dash_sandboxes._runtime.loop import call, call_sync, clean_up, soon
from dash_sandboxes._runtime.tasks import shielded
from tests.runtime.programs import printed_by
from tests.runtime.work import Work

pytestmark = pytest.mark.timeout(120)

ERRORS = [SystemExit(1), KeyboardInterrupt(), BaseException(), ValueError()]
backends = pytest.mark.parametrize("backend", ["asyncio", "trio"])


async def where():
    return threading.current_thread().name, sniffio.current_async_library()


async def fail(error):
    raise error


async def until(condition):
    while not condition():
        await anyio.sleep(0.001)


async def cancel_when(condition, function, *arguments):
    async with anyio.create_task_group() as group:
        group.start_soon(function, *arguments)
        await until(condition)
        group.cancel_scope.cancel()


@backends
def test_every_kind_of_caller_reaches_the_one_loop(backend):
    async def nested():
        return await call(where())

    assert anyio.run(call, nested(), backend=backend) == ("dash-sandboxes", "asyncio")
    assert anyio.run(clean_up, where(), backend=backend) == call_sync(where())
    with pytest.raises(ValueError, match="failed"):
        anyio.run(call, fail(ValueError("failed")), backend=backend)


def test_many_threads_each_get_their_own_result():
    with ThreadPoolExecutor(8) as pool:
        results = pool.map(lambda number: call_sync(asyncio.sleep(0, number)), range(200))
    assert list(results) == list(range(200))


@pytest.mark.parametrize("error", ERRORS, ids=repr)
def test_whatever_a_task_raises_reaches_its_caller_and_no_other(error):
    bystander = Work("unharmed")

    async def finish():
        bystander.finish()

    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(call_sync, bystander())
        for work in (fail, lambda error: shielded(fail(error))):
            with pytest.raises(type(error)):
                call_sync(work(error))
        call_sync(finish())
        assert waiting.result() == "unharmed"


@pytest.mark.parametrize("error", ERRORS, ids=repr)
def test_the_loop_survives_whatever_a_callback_raises(error):
    def callback():
        raise error

    async def work():
        asyncio.get_running_loop().call_soon(callback)
        return await asyncio.sleep(0.001, "finished")

    assert call_sync(work()) == "finished"


@backends
def test_a_cancelled_caller_waits_until_the_work_has_tidied_up(backend):
    events = []

    async def work():
        try:
            events.append("began")
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0.02)
            events.append("tidied")

    anyio.run(cancel_when, lambda: events, call, work(), backend=backend)
    assert events == ["began", "tidied"]


@backends
def test_a_result_that_nobody_takes_is_undone(backend):
    began, undone = threading.Event(), queue.Queue()

    async def work():
        began.set()
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            return "made"

    async def undo(result):
        undone.put((result, await where()))

    anyio.run(cancel_when, began.is_set, call, work(), undo, backend=backend)
    assert undone.get(timeout=60) == ("made", ("dash-sandboxes", "asyncio"))


@backends
def test_what_was_taken_or_never_made_is_not_undone(backend):
    undone, work = [], Work()

    async def undo(result):
        undone.append(result)

    assert anyio.run(call, Work("made").finish()(), undo, backend=backend) == "made"
    anyio.run(cancel_when, lambda: work.events, call, work(), undo, backend=backend)
    call_sync(asyncio.sleep(0.01))
    assert (undone, work.events) == ([], ["began", "cancelled", "ended"])


@backends
def test_clean_up_runs_to_its_end_for_a_caller_that_is_cancelled_already(backend):
    events = []

    async def work():
        await asyncio.sleep(0.02)
        events.append("removed")

    async def main():
        with anyio.CancelScope() as scope:
            scope.cancel()
            await clean_up(work())
        return scope.cancelled_caught

    assert (anyio.run(main, backend=backend), events) == (True, ["removed"])


def test_ctrl_c_cancels_a_blocking_call_and_undoes_its_result():
    undone = queue.Queue()

    async def work():
        await asyncio.sleep(0.05)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            return "made"

    async def undo(result):
        undone.put(result)

    with pytest.raises(KeyboardInterrupt):
        call_sync(work(), undo)
    assert undone.get(timeout=60) == "made"


def test_ctrl_c_just_as_the_work_ends_waits_for_nothing():
    """`interrupt_main` wakes nobody, so the interrupt is raised only once the wait has ended."""
    program = """
        import _thread, asyncio
        from dash_sandboxes._runtime import loop
        loop._CLEANUP_WAIT = 600
        async def work():
            await asyncio.sleep(0.05)
            _thread.interrupt_main()
        try:
            loop.call_sync(work())
        except KeyboardInterrupt:
            print("interrupted")
    """
    assert printed_by(program) == ["interrupted"]


@backends
def test_work_runs_in_a_copy_of_the_callers_context(backend):
    variable = contextvars.ContextVar("variable")

    async def swap():
        return variable.set("theirs").old_value

    async def main():
        variable.set("ours")
        return await call(swap()), call_sync(swap()), variable.get()

    assert anyio.run(main, backend=backend) == ("ours", "ours", "ours")


def test_a_blocking_call_on_the_loop_itself_is_refused():
    async def finalizer():
        call_sync(where())

    with pytest.raises(RuntimeError, match="would block for ever"):
        call_sync(finalizer())


def test_a_finalizer_that_runs_while_a_process_starts_holds_up_neither():
    program = """
        import gc, subprocess, threading
        from dash_sandboxes._runtime.loop import call_sync, clean_up_sync
        from dash_sandboxes._runtime.processes import run_process
        removed = threading.Event()
        async def remove():
            await run_process("true")
            removed.set()
        class Garbage:
            def __del__(self):
                clean_up_sync(remove)
        gc.disable()
        garbage = Garbage()
        garbage.cycle = garbage
        del garbage
        fork_exec = subprocess._fork_exec
        subprocess._fork_exec = lambda *arguments: (gc.collect(), fork_exec(*arguments))[1]
        print(call_sync(run_process("true")).ok, removed.wait(60))
    """
    assert printed_by(program) == ["True True"]


def test_soon_starts_work_from_any_thread():
    ran = queue.Queue()

    async def work():
        ran.put(await where())

    expected = call_sync(where())
    soon(work)
    assert ran.get(timeout=60) == expected


def test_a_forked_child_gets_a_loop_of_its_own_and_does_not_wait_for_its_parents_work():
    program = """
        import asyncio, os, threading
        from dash_sandboxes._runtime.loop import call_sync
        from dash_sandboxes._runtime.once import Once
        from dash_sandboxes._runtime.processes import run_process
        once, began = Once(), threading.Event()
        async def endless():
            began.set()
            await asyncio.Event().wait()
        def say(word):
            print(call_sync(run_process("echo", word)).stdout, end="", flush=True)
        threading.Thread(target=call_sync, args=[once.get(1, endless)], daemon=True).start()
        began.wait()
        say("before")
        if os.fork() == 0:
            say(call_sync(once.get(1, lambda: asyncio.sleep(0, "child"))))
            os._exit(0)
        os.wait()
        say("after")
    """
    quiet = {"PYTHONWARNINGS": "ignore::DeprecationWarning"}
    assert printed_by(program, env=quiet) == ["before", "child", "after"]


def test_processes_and_threads_still_work_while_python_exits():
    program = """
        import asyncio, atexit
        from dash_sandboxes._runtime.loop import call_sync
        from dash_sandboxes._runtime.processes import run_process
        async def work(word):
            print(await asyncio.to_thread(str.strip, (await run_process("echo", word)).stdout))
        call_sync(work("running"))
        atexit.register(call_sync, work("exiting"))
    """
    assert printed_by(program) == ["running", "exiting"]


def test_a_host_that_refused_the_loops_thread_once_is_asked_again():
    program = """
        import asyncio
        from unittest import mock
        from dash_sandboxes._runtime.loop import call_sync
        work = asyncio.sleep(0, "ran")
        with mock.patch("threading.Thread.start", side_effect=RuntimeError("can't start")):
            try:
                call_sync(work)
            except RuntimeError as error:
                print(error)
        print(call_sync(work))
    """
    assert printed_by(program) == ["can't start", "ran"]
