import asyncio
import hashlib
import random

import pytest

from dash_sandboxes import CommandTimeoutError, OutputLimitError, UnknownUserError
from tests import support
from tests.channel.helpers import container_name, eventually, is_running, until_running


async def test_streams_and_exit_code(box):
    done = await box.exec("echo out; echo err >&2; exit 3")
    assert (done.returncode, done.stdout, done.stderr) == (3, "out\n", "err\n")


@pytest.mark.parametrize("code", [124, 137, 143, 255])
async def test_an_exit_code_is_never_taken_for_a_fault(box, code):
    assert (await box.exec(f"exit {code}", timeout=60)).returncode == code


async def test_a_signal_gives_128_and_its_number(box):
    assert (await box.exec("kill -USR1 $$")).returncode == 138


async def test_every_byte_passes_both_ways(box):
    data = random.Random(1).randbytes(5 << 20)
    assert (await box.exec(["cat"], input=data)).stdout_bytes == data
    for lone in (b"\x10", b"\x7d", b"\x10\x11"):
        assert (await box.exec(["cat"], input=lone, timeout=60)).stdout_bytes == lone


async def test_unread_input_is_no_error(box):
    assert (await box.exec("exec <&-; echo fine", input=bytes(4 << 20))).stdout == "fine\n"


async def test_commands_that_never_start(box):
    missing = await box.exec(["no-such-program"])
    assert (missing.returncode, missing.stdout) == (127, "")
    assert "no-such-program" in missing.stderr
    elsewhere = await box.exec(["true"], cwd="/no/such/folder")
    assert (elsewhere.returncode, elsewhere.stdout) == (126, "")
    assert "/no/such/folder" in elsewhere.stderr
    for size in (3 << 20, 9 << 20):
        assert "too long" in (await box.exec(["true", "x" * size])).stderr
    with pytest.raises(PermissionError) as denied:
        await box.exec(["/etc/passwd"])
    assert denied.value.filename == "/etc/passwd"
    with pytest.raises(ValueError, match="embedded null byte"):
        await box.exec(["echo", "a\0b"])
    with pytest.raises(UnknownUserError, match="nobody-here"):
        await box.exec(["true"], user="nobody-here")


async def test_the_program_is_found_by_the_given_path_and_needs_no_shebang(box):
    await box.write_file("bin/greet", 'echo "hello $1"', mode=0o755)
    assert (
        await box.exec(["greet", "a b"], env={"PATH": "/workspace/bin"})
    ).stdout == "hello a b\n"


async def test_variables_replace_their_namesakes_in_place_and_the_rest_follow(box):
    before = (await box.exec(["env"])).stdout.splitlines()
    given = {"HOM": "1", "HOME": "/a=b", "HOME2": "", "A": "é"}
    expected = ["HOME=/a=b" if line.startswith("HOME=") else line for line in before]
    after = (await box.exec(["env"], env=given)).stdout.splitlines()
    assert after == [*expected, "HOM=1", "HOME2=", "A=é"]


async def test_very_many_variables_cost_little_work(box):
    given = {f"V{n}": str(n) for n in range(60_000)}
    done = await box.exec(["cat", "/proc/self/stat", "/proc/self/environ"], env=given)
    stat, variables = done.stdout.split("\n", 1)
    assert variables.split("\0")[-len(given) - 1 : -1] == [f"{n}={v}" for n, v in given.items()]
    hundredths_in_user_mode = int(stat.split()[13])  # a search for each took 700
    assert hundredths_in_user_mode < 100


async def test_a_timeout_runs_once_kills_the_group_and_keeps_the_output(box):
    script = (
        "echo ran >>runs; echo so far; echo oops >&2; sleep 701 & setsid sleep 702 >&- 2>&- & wait"
    )
    with pytest.raises(CommandTimeoutError) as caught:
        await box.exec(script, timeout=2)
    error = caught.value
    assert (error.stdout, error.stderr, error.reason) == ("so far\n", "oops\n", "command")
    assert await box.read_file("runs") == "ran\n"
    assert not await is_running(box, "sleep 701")
    assert await is_running(box, "sleep 702")


async def test_cancellation_kills_even_what_ignores_term(box):
    running = asyncio.create_task(box.exec("trap '' TERM; sleep 703 >&- 2>&- & sleep 704"))
    await until_running(box, "sleep 703")
    await until_running(box, "sleep 704")
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running
    await until_running(box, "sleep 703", running=False)
    await until_running(box, "sleep 704", running=False)


async def test_a_stopped_command_may_clean_up_first(box):
    running = asyncio.create_task(box.exec("trap 'echo tidy >note; exit' TERM; sleep 705 & wait"))
    await until_running(box, "sleep 705")
    running.cancel()
    await asyncio.wait([running])
    assert await box.read_file("note") == "tidy\n"


async def test_a_background_writer_outlives_its_call_and_the_timeout(box):
    server = "echo early; while [ ! -e go ]; do sleep .05; done; head -c 300000 /dev/zero && >wrote"
    done = await box.exec(f"({server}) & sleep .2", timeout=1.9)
    assert (done.returncode, done.stdout) == (0, "early\n")
    await box.write_file("go", "")
    await eventually(box, "test -e wrote")


async def test_forty_calls_overlap_with_no_mixed_output(box):
    await box.exec("mkdir arrived")
    barrier = "touch arrived/$0; until [ $(ls arrived | wc -l) = 40 ]; do sleep .2; done"
    inputs = [random.Random(n).randbytes(300_000) for n in range(40)]
    results = await asyncio.gather(
        *(
            box.exec(["sh", "-c", f"{barrier}; cat; echo $0 >&2", str(n)], input=data, timeout=300)
            for n, data in enumerate(inputs)
        )
    )
    for n, (done, data) in enumerate(zip(results, inputs, strict=True)):
        assert hashlib.sha256(done.stdout_bytes).digest() == hashlib.sha256(data).digest()
        assert done.stderr == f"{n}\n"


async def test_output_keeps_its_tail_within_the_limit(box):
    done = await box.exec("seq 500000", output_limit=14)
    assert (done.stdout, done.truncated, done.returncode) == ("499999\n500000\n", True, 0)
    assert not (await box.exec("printf 1234", output_limit=4)).truncated
    assert (await box.exec("printf aéé", output_limit=3)).stdout == "é"
    with pytest.raises(OutputLimitError) as caught:
        await box.exec("seq 100", output_limit=4, truncate=False)
    assert caught.value.stdout == "100\n"


async def test_endless_output_stays_within_the_limit(box):
    with pytest.raises(CommandTimeoutError) as caught:
        await box.exec(["yes"], timeout=1, output_limit=1000)
    assert caught.value.stdout == "y\n" * 500


SELF_PORTRAIT = """
env | sort; id; umask; pwd; ls /proc/self/fd; cat /proc/self/limits
grep -E '^(Cap|Sig(Blk|Ign)|NoNewPrivs|Seccomp:|Groups)' /proc/self/status
[ $(ps -o sid= -p $$) = $$ ] && echo leads its session; stat -c %u /proc/self/environ
"""


@pytest.mark.parametrize("user", [None, "root", "1234:4321"])
async def test_a_child_gets_what_podman_exec_gives(box, user):
    flags = ["--user", user] if user else []
    bare = support.podman(
        "exec", "-w", "/tmp", *flags, container_name(box), "sh", "-c", SELF_PORTRAIT
    )
    assert "CapEff" in bare.stdout
    # Docker repeats the primary group among the others, and Podman does only from 5.5 on.
    primary = {None: 1000, "root": 0}.get(user, 4321)
    expected = bare.stdout.replace("Groups:\t \n", f"Groups:\t{primary} \n")
    assert (await box.exec(SELF_PORTRAIT, cwd="/tmp", user=user)).stdout == expected


async def test_a_child_has_a_higher_oom_score_than_the_guest(box):
    child, guest = (
        await box.exec("cat /proc/$$/oom_score_adj /proc/$PPID/oom_score_adj")
    ).stdout.split()
    assert int(child) > int(guest)
