"""A fork has its parent's files and volumes as they were at one moment, and nothing else of it."""

import asyncio
import tempfile
from pathlib import Path

import pytest

from dash_sandboxes import Sandbox, SyncSandbox
from tests import support
from tests.contract.conftest import leftovers
from tests.networks.helpers import output

CHANGES = """set -e
rm /bin/vi; rm -r /var; mkdir /var; echo new >/var/only; rm /bin/od; mkdir /bin/od
mkdir -m 1750 /own; cd /own; echo one >a; ln a b; ln -s a link; mkfifo pipe; >'.wh.odd name'
chown 1234:2345 a /own; chown -h 99:98 link; chmod 4751 a; chmod 600 /etc/group
touch -d '2001-02-03 04:05:06' a
"""
SHOWN = """cd /; ls -d bin/vi bin/od/. var/* 2>&1
stat -c '%n %F %a %u:%g %h' own own/* etc/group; stat -c %Y own/a; cat own/b
"""
# Each of the two files is one write ahead of the other, or level with it.
COUNTING = "n=0; while :; do n=$((n+1)); echo $n >>/first; echo $n >>/data/second; done"


def test_deletions_owners_modes_and_links_survive_forks_of_forks(engine, bare):
    # Podman's fork is an image, whose layers reserve such names and unlink a file that is written.
    is_image = engine.launcher == "podman"
    odd = ">'.wh.odd name'" if is_image else "unmatched"
    with SyncSandbox(bare()) as box:
        support.require_own_namespaces(box)
        output(box, CHANGES.replace(odd, ":"))
        shown = output(box, SHOWN)
        assert "own/a regular file 4751 1234:2345 2" in shown
        with box.fork() as child:
            box.stop()
            assert output(child, SHOWN) == shown
            with child.fork() as grandchild:
                output(child, "echo two >/own/a")
                assert output(grandchild, SHOWN) == shown
                linked = output(grandchild, "echo three >/own/a; cat /own/b")
                assert linked == ("one" if is_image else "three")
            assert output(child, "cat /own/a") == "two"


@pytest.mark.slow
def test_extended_attributes_survive(engine):
    support.podman("load", "--input", support.image_archive(support.DEBIAN))
    python = ["python3", "-c"]
    with SyncSandbox(engine.config_type(image=support.DEBIAN, **engine.fields)) as box:
        output(box, [*python, "import os; open('/f', 'w'); os.setxattr('/f', 'user.k', b'v')"])
        with box.fork() as child:
            assert (
                output(child, [*python, "import os; print(os.getxattr('/f', 'user.k'))"]) == "b'v'"
            )


def test_forks_have_the_volumes_and_run_no_finished_job_again(project):
    job = {"command": ["sh", "-c", "echo ran >>/data/log"], "volumes": ["data:/data"]}
    default = {
        "volumes": ["data:/data", "/anonymous", "emptied:/home"],
        "depends_on": {"job": {"condition": "service_completed_successfully"}},
    }
    peer = {"volumes": ["data:/shared", "emptied:/home"]}
    config = project("volume", ["data", "emptied"], default=default, peer=peer, job=job)
    with SyncSandbox(config) as box:
        output(box, "echo work >file; chown 7:8 file; echo kept >/anonymous/x; rm -r /home/*")
        output(box, "chown 5:6 /data /home; chmod 1750 /data /home")
        first, second = box.forks(2)
        with first, second, second.fork() as third:
            for each in (first, second, third):
                assert each.services == ("default", "peer")
                shown = output(
                    each, "pwd; stat -c %u:%g file; cat file /anonymous/x /data/log; ls /home"
                )
                assert shown.split() == ["/repo", "7:8", "work", "kept", "ran"]
                assert output(each, "stat -c %u:%g:%a /data /home").split() == ["5:6:1750"] * 2
            output(first, "echo mine >/data/log; rm file")
            assert first.service("peer").read_file("/shared/log") == "mine\n"
            for other in (box, second, third):
                assert output(other, "cat file /data/log") == "work\nran"


def test_forks_are_of_one_moment_and_their_parent_runs_on(project):
    default, peer = {"volumes": ["data:/data"]}, {"volumes": ["data:/data"]}
    count = "echo $(tail -n 1 /first) $(tail -n 1 /data/second)"
    with SyncSandbox(project("plain", ["data"], default=default, peer=peer)) as box:
        box.spawn(COUNTING)
        output(box, "until [ -s /data/second ]; do sleep .01; done")
        forks = box.forks(3)
        seen = {output(each, count) for each in forks}
        for each in forks:
            each.stop()
        ((first, second),) = [map(int, each.split()) for each in seen]
        assert first - second in (0, 1)
        support.wait_until(lambda: int(output(box, count).split()[1]) > second)


def test_a_shell_with_job_control_does_not_see_the_pause(engine, compose):
    if engine.launcher == "apptainer":
        pytest.skip("it refuses `tty`, which this shell needs")
    job = "sh -c '>/begun; until [ -e /go ]; do :; done'; echo ended with $? >/outcome; sleep 1d"
    with SyncSandbox(compose(tty=True, init=True, command=["sh", "-mc", job])) as box:
        output(box, "until [ -e /begun ]; do sleep .01; done")
        box.fork().stop()
        ended = output(box, ">/go; until [ -s /outcome ]; do sleep .01; done; cat /outcome")
        assert ended == "ended with 0"


async def test_the_pause_counts_toward_no_timeout_and_fails_no_call(bare, monkeypatch):
    async with Sandbox(bare()) as box:
        deployment = box._running._deployment
        container, fork = box._session._container, deployment.fork

        async def slowly(*arguments):
            """Stands in for a copy of many gigabytes. Only the node can pause a job's sandbox."""
            async with getattr(container, "paused", lambda: asyncio.timeout(None))():
                await asyncio.sleep(2.5)
            return await fork(*arguments)

        monkeypatch.setattr(deployment, "fork", slowly)
        timed = asyncio.create_task(box.exec(">/begun; sleep .3; sleep .3; echo done", timeout=2))
        await box.exec("until [ -e /begun ]; do sleep .01; done")
        forking = asyncio.create_task(box.fork())
        await asyncio.sleep(0.3)
        assert (await box.exec("id -un", user="agent", timeout=2)).stdout == "agent\n"
        assert (await timed).stdout == "done\n"
        await (await forking).stop()


@pytest.mark.parametrize("after", [0.02, pytest.param(0.15, marks=pytest.mark.slow), 0.5])
async def test_forks_that_are_cancelled_leave_nothing(bare, after):
    def everything():
        folders = Path(tempfile.gettempdir()).glob("dash-sandboxes-*/layer")
        images = support.podman("images", "--all", "--quiet").stdout.split()
        return {*leftovers(), *folders, *images}

    async with Sandbox(bare()) as box:
        await box.exec("head -c 20000000 /dev/urandom >/large")
        before = everything()
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(box.forks(24), after)
        assert everything() == before
        assert (await box.exec("true", timeout=30)).success


def test_stats_count_its_processes(bare):
    with SyncSandbox(bare()) as box:
        idle = box.stats()
        sleepers = [box.spawn(["sleep", "600"]) for _ in range(5)]
        busy = box.stats()
        assert busy.pids >= idle.pids + len(sleepers) - 2  # our own calls come and go
        assert busy.memory_bytes > 0
