import asyncio
import errno
import random

import pytest

from dash_sandboxes import OutputLimitError
from dash_sandboxes._core.sandbox import session_of
from dash_sandboxes._model.session import NO_LIMIT
from dash_sandboxes._runtime.loop import call


@pytest.mark.parametrize("size", [0, 1, (128 << 10) + 1, 9 << 20])
async def test_a_round_trip(box, size):
    data = random.Random(size).randbytes(size)
    await box.write_file("deep/er/ä b\n.bin", data)
    assert await box.read_file("/workspace/deep/er/ä b\n.bin", text=False) == data


async def test_a_write_is_in_place_through_links_and_cuts_the_old_tail(box):
    await box.exec("echo a long line >one; chmod 640 one; ln one two; ln -s one three")
    await box.write_file("three", "short")
    assert await box.read_file("two") == "short"
    assert (await box.stat("three")).mode == 0o640


async def test_a_write_through_a_dangling_link_makes_its_target(box):
    await box.exec("ln -s later dangling")
    await box.write_file("dangling", "here")
    assert await box.read_file("later") == "here"


@pytest.mark.parametrize(
    ("path", "code"),
    [
        ("/missing", errno.ENOENT),
        ("/etc", errno.EISDIR),
        ("/etc/shadow", errno.EACCES),
        ("/etc/passwd/below", errno.ENOTDIR),
        ("/dev/zero", errno.EINVAL),
        ("/workspace/fifo", errno.EINVAL),
        ("/proc/self/fd/1", errno.EINVAL),
        ("/proc/self/fd/4", errno.ENOENT),
        ("/" + "x" * 5000, errno.ENAMETOOLONG),
    ],
    ids=lambda value: str(value)[:20],
)
async def test_reads_that_fail(box, path, code):
    await box.exec("mkfifo fifo")
    with pytest.raises(OSError) as caught:
        await box.read_file(path)
    assert (caught.value.errno, caught.value.filename) == (code, path)


@pytest.mark.parametrize(
    ("path", "code"),
    [
        ("/etc/new", errno.EACCES),
        ("/etc/new/below", errno.EACCES),
        ("/tmp", errno.EISDIR),
        ("/workspace/fifo", errno.ENXIO),
        ("/dev/full", errno.ENOSPC),
    ],
)
async def test_writes_that_fail(box, path, code):
    await box.exec("mkfifo fifo")
    with pytest.raises(OSError) as caught:
        await box.write_file(path, bytes(1 << 20))
    assert (caught.value.errno, caught.value.filename) == (code, path)


async def test_the_limit_holds_even_if_a_file_misstates_its_size(box):
    await box.write_file("ten", "0123456789")
    assert await box.read_file("ten", limit=10) == "0123456789"
    for path in ("ten", "/proc/self/status"):
        with pytest.raises(OutputLimitError):
            await box.read_file(path, limit=9)


@pytest.mark.parametrize("limit", [None, NO_LIMIT, float("inf"), 1e16, 1 << 32, 10**30])
async def test_a_limit_may_be_as_large_as_any_number(box, limit):
    await box.write_file("ten", "0123456789")
    read = session_of(box).read_file("/workspace/ten", user=None, limit=limit)
    assert await call(read) == b"0123456789"


async def test_a_huge_file_is_refused_unread_and_an_endless_one_at_the_limit(box):
    assert (await box.exec("truncate -s 1T sparse")).success
    for path, limit in (("sparse", 1 << 30), ("/proc/self/pagemap", 4 << 20)):
        with pytest.raises(OutputLimitError) as caught:
            await box.read_file(path, text=False, limit=limit)
        assert caught.value.limit <= limit
        assert (await box.exec("pgrep -c -P $PPID guest")).stdout == "0\n"


async def test_a_file_call_that_blocks_holds_up_nothing_and_can_be_cancelled(box):
    await box.exec("mkfifo slow")
    reader = await box.spawn("exec 3<>slow; echo open; sleep 600")
    await reader.stdout.readline()
    writing = asyncio.create_task(box.write_file("slow", bytes(8 << 20)))
    await box.exec("head -c 1 slow")
    await box.write_file("other", bytes(1 << 20))
    assert not writing.done()
    writing.cancel()
    await asyncio.wait([writing])
    assert (await box.exec("pgrep -c -P $PPID guest")).stdout == "0\n"
    await reader.kill()


async def test_stat_and_list(box):
    await box.exec("mkdir -p list/d; cd list; printf abc >f; touch -d @1000 f; ln -s d l; mkfifo p")
    listed = await box.list_dir("list")
    assert [(each.name, each.kind) for each in listed] == [
        ("d", "directory"),
        ("f", "file"),
        ("l", "symlink"),
        ("p", "other"),
    ]
    assert (listed[1].size, listed[1].mtime, listed[1].mode) == (3, 1000, 0o644)
    assert await box.stat("list/f") == listed[1]
    assert (await box.stat("list/l")).is_dir
    with pytest.raises(NotADirectoryError):
        await box.list_dir("list/f")


async def test_real_path_agrees_with_the_system(box):
    await box.exec(
        "mkdir -p r/a/b; cd r; ln -s a/b rel; ln -s /etc abs; ln -s gone/x broken; ln -s loop loop"
    )
    for tail in ("rel/..", "abs/passwd", "broken", "gone/../abs", "../../../..", "./a//b/"):
        path = f"/workspace/r/{tail}"
        expected = (await box.exec(["realpath", "-m", path])).stdout.strip()
        assert await call(session_of(box).real_path(path, user=None)) == expected
    with pytest.raises(OSError, match="symbolic links"):
        await call(session_of(box).real_path("/workspace/r/loop", user=None))


async def test_a_read_can_be_confined_to_a_folder(box):
    await box.exec(
        "mkdir in inner; echo a | tee in/f inner/f; ln -s f in/near; ln -s ../inner in/far"
    )

    def read(name):
        path = f"/workspace/in/{name}"
        return call(session_of(box).read_file(path, user=None, limit=None, within="/workspace/in"))

    assert await read("near") == await read("far/../in/f") == b"a\n"
    for name in ("far/f", "far/missing", "../inner/f"):
        with pytest.raises(OSError) as caught:
            await read(name)
        assert caught.value.errno == errno.EXDEV


def portrait(top):
    return {
        str(path.relative_to(top)): (
            path.lstat().st_mode,
            path.readlink() if path.is_symlink() else path.is_file() and path.read_bytes(),
        )
        for path in [top, *top.rglob("*")]
    }


async def test_a_folder_goes_up_and_down_whole(box, tmp_path):
    source = tmp_path / "source"
    (source / "empty").mkdir(parents=True, mode=0o750)
    (source / "a" / "b").mkdir(parents=True)
    (source / "a" / "b" / "big").write_bytes(random.Random(0).randbytes(3 << 20))
    (source / "é \n-name").write_text("")
    (source / "run.sh").write_text("echo ran")
    (source / "run.sh").chmod(0o755)
    (source / "inside").symlink_to("a/b")
    (source / "outside").symlink_to("/etc/hostname")
    for _ in range(2):  # the second time, over what is there
        await box.upload(source, "up/target")
        await box.download("up/target", tmp_path / "new" / "copy")
        assert portrait(tmp_path / "new" / "copy") == portrait(source)
    assert (await box.exec("up/target/run.sh; stat -c %U up/target/a")).stdout == "ran\nagent\n"
