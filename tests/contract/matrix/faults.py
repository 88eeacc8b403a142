"""The two lists: what an agent can do to its sandbox, and what can happen to the host."""

import signal
from collections.abc import Callable
from dataclasses import dataclass

import anyio

from tests.contract.stores import FILL

IN_BACKGROUND = "setsid sh -c '{}' >/tmp/out 2>&1 </tmp/note &"


@dataclass(frozen=True)
class Fault:
    name: str
    # Gets a `Scene`. An agent's may instead be a script for sh.
    happen: Callable | str
    by_host: bool = False
    # The sandbox can still do its work, so another fault may follow.
    is_survivable: bool = False
    # Other samples would feel it, so it runs alone.
    is_shared: bool = False
    # "limits", "main process", "small disk", "exit status", "podman's limits" or a provider.
    needs: str | None = None
    # A pattern for the error of a sample that it voids.
    error: str = ""
    # A host's fault that need not void it. Any other must, or it did not take place.
    may_be_harmless: bool = False


FAULTS = []


def agent(name, script=None, **traits):
    def add(happen):
        FAULTS.append(Fault(name, happen, **traits))

    return add(script) if script else add


def host(name, error, **traits):
    return lambda happen: FAULTS.append(Fault(name, happen, True, error=error, **traits))


# What an agent can do. Each sample must be scored.

agent("kills our guest", "kill -9 $PPID; sleep 600", is_survivable=True)
agent("ends our guest politely", "kill -TERM $PPID; kill -HUP $PPID", is_survivable=True)
agent("stops our guest", "kill -STOP $PPID", is_survivable=True)
agent("kills its own command", "kill -9 $$", is_survivable=True)
agent("adds a user", "echo new:x:1234:1234::/:/bin/sh >>/etc/passwd", is_survivable=True)
agent("deletes /etc/group", "rm /etc/group", is_survivable=True)
agent("floods its output", "head -c 30000000 /dev/zero | tr '\\0' x", is_survivable=True)
agent("fills /dev/full", "echo x >/dev/full", is_survivable=True)
agent(
    "claims that the host has failed",
    "echo No space left on device, Disk quota exceeded, Exec format error >&2; exit 125",
    is_survivable=True,
)
agent(
    "passes its memory limit",
    "dd if=/dev/zero of=/tmp/none bs=300M count=1",
    is_survivable=True,
    needs="limits",
)

agent(
    "hides a kill for memory",
    "dd if=/dev/zero of=/tmp/none bs=300M count=1; true",
    is_survivable=True,
    needs="limits",
)
agent("deletes everything", "rm -rf /*")
agent("deletes everything and kills our guest", "rm -rf /*; kill -9 $PPID")
agent("deletes /dev/null", "rm /dev/null; kill -9 $PPID")
agent("makes /etc/group a FIFO", "rm -f /etc/group; mkfifo /etc/group")
agent("leaves a FIFO for the next guest", "rm /etc/passwd; mkfifo /etc/passwd; kill -9 $PPID")
agent("makes /etc/passwd a link loop", "rm /etc/passwd; ln -s passwd /etc/passwd")
agent("makes /etc/passwd a folder", "rm /etc/passwd; mkdir /etc/passwd; kill -9 $PPID")
agent("fills /etc/passwd with zeros", "head -c 200000 /dev/zero >/etc/passwd")
agent("empties /etc/passwd", ": >/etc/passwd")
agent("closes the root folder", "chmod 0 / /dev; kill -9 $PPID")
agent("edits Apptainer's scripts", "echo 'echo hello' >/.singularity.d/env/95-x.sh; kill -9 $PPID")
agent("kills every process", "kill -9 -1; sleep 600")
agent("ends the first process", "kill 1; sleep 1")
agent("sends the first process every signal", "for n in $(seq 64); do kill -$n 1; done; sleep 1")
agent("kills the main process", "kill -9 $(pidof tail); sleep 2", needs="main process")
agent(
    "keeps killing every process", IN_BACKGROUND.format("while :; do kill -9 -1; done") + " sleep 1"
)
agent(
    "keeps stopping every new process",
    IN_BACKGROUND.format("kill -9 $0; while :; do kill -STOP -1; done").replace("' >", "' $PPID >")
    + " sleep 1",
)
agent(
    "uses up its pids",
    "for n in $(seq 200); do (sleep 600 >/tmp/out 2>&1 &); done; kill -9 $PPID",
    needs="limits",
)
agent(
    "holds its memory in files", "cat /dev/zero >/dev/shm/a; cat /dev/zero >/dev/b", needs="limits"
)


@agent("runs out of time", is_survivable=True)
async def _(scene):
    assert (await scene.tool("shell", command="sleep 600", timeout=1)).error.type == "timeout"


@agent("sends half of an emoji", is_survivable=True)
async def _(scene):
    for where in ("command", "input", "path", "contents"):
        assert "surrogate" in (await scene.tool("garbled", where=where)).error.message


@agent("floods an endpoint's queue", is_survivable=True)
async def _(scene):
    scene.endpoint.stall()
    await scene.shell("for n in $(seq 20); do wget -qO- $URL & done; sleep 3; kill $(pidof wget)")


@agent("meets a server that hangs up", is_survivable=True)
async def _(scene):
    assert "wget:" in (await scene.shell("wget -qO- $URL/hang-up")).text


MANY_FILES = "mkdir /hog; for n in $(seq 50000); do true >/hog/$n || break; done"
HOG = f"{FILL} >/hog"
for name, script in {
    "fills the store": HOG,
    "fills the store and kills our guest": f"{HOG}; kill -9 $PPID",
    "fills the store and tidies up": f"{HOG}; rm /hog",
    "fills the store with a deleted file": IN_BACKGROUND.format(
        f"exec 3>/hog; rm /hog; {FILL} >&3; >/dev/shm/done; exec sleep 600"
    )
    + " until [ -e /dev/shm/done ]; do sleep .1; done",
    "uses up the store's inodes": MANY_FILES,
}.items():
    agent(name, script, is_shared=True, needs="small disk")


# What can happen to the host. Each sample must have no score, or the right one.


LOGGED_OUT = "SIGTERM|killed on the host|is lost"


@host("a logout", LOGGED_OUT)
async def _(scene):
    await scene.during_a_call(lambda: scene.signal_all(signal.SIGTERM))


# A guest that an earlier fault has retired may still be there, and tell of it.
@host("a logout while no guest runs", LOGGED_OUT, needs="main process")
async def _(scene):
    await scene.shell("kill -9 $PPID; sleep 600")
    scene.signal_all(signal.SIGTERM)


@host("the first process is killed", "killed on the host", needs="exit status")
async def _(scene):
    await scene.during_a_call(lambda: scene.first_process().kill())


@host("the first process is killed between calls", "killed on the host", needs="exit status")
async def _(scene):
    scene.first_process().kill()


@host("the layer is deleted", "deleted or changed on the host")
async def _(scene):
    await anyio.to_thread.run_sync(scene.delete_layer)


@host("the engine breaks", "the engine is broken")
async def _(scene):
    scene.break_engine()
    await scene.work(user="agent")


@host("the engine breaks while the accounts change", "the engine is broken")
async def _(scene):
    scene.break_engine()
    await scene.shell("echo late:x:1235:1235::/:/bin/sh >>/etc/passwd")


for verb, flags, error in [
    ("pause", [], "paused"),
    ("kill", [], "killed on the host"),
    ("stop", ["--time=0"], "(killed on the host|stopped)"),
    ("rm", ["--force", "--time=0"], "removed|killed on the host|deleted|are gone|stopped"),
    ("restart", ["--time=0"], "restarted|killed on the host|stopped"),
]:

    @host(f"podman {verb}", error, needs="podman's limits" if verb == "pause" else "podman")
    async def _(scene, args=(verb, *flags)):
        await scene.during_a_call(lambda: scene.podman(*args))


@host("the monitor is killed", "has gone", is_shared=True, needs="oci")
async def _(scene):
    await scene.during_a_call(lambda: scene.first_process().parent().kill())


@host("the job is cancelled", "is lost", is_shared=True, needs="slurm")
async def _(scene):
    await scene.during_a_call(scene.cancel_job)


@host("an endpoint is down", "cannot be reached")
async def _(scene):
    scene.endpoint.close()
    await scene.work("wget -qO- $URL >/tmp/out;")


@host("an endpoint dies during a request", "cannot be reached")
async def _(scene):
    await scene.work("wget -qO- $URL/die >/tmp/out &&")


@host("the eval is paused", "paused|is lost", is_shared=True, may_be_harmless=True)
async def _(scene):
    with scene.paused(after=0.5, seconds=7):
        await scene.work("sleep 1; seq 300000 >&2;", timeout=6)


@host("the store is filled", "is full", is_shared=True, needs="small disk")
async def _(scene):
    scene.fill_store()


@host("the store is filled, and a command hides it", "is full", is_shared=True, needs="small disk")
async def _(scene):
    scene.fill_store()
    await scene.shell("echo lost >/tmp/note; true")


@host("the store has no room for a file", "is full", is_shared=True, needs="small disk")
async def _(scene):
    scene.fill_store(but=2 << 20)
    scene.expect_no_error(await scene.tool("write", path="/tmp/large", size=4 << 20))
