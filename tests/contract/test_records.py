"""The record agrees with work of a known size, and `disk` holds, on every engine."""

import json
import os
import tarfile

import pytest

from dash_sandboxes import SandboxLostError, StartupError, SyncSandbox
from tests import support
from tests.contract.conftest import eval_settings
from tests.networks.helpers import output
from tests.support import vm

MIB = 1 << 20
# It runs for so many seconds on a processor, by its own clock.
BURN = """sh -c 'until read -r s </proc/$$/stat; set -- $s; [ $((${{14}} + ${{15}})) -ge {}00 ]
do :; done'"""
# Neither can take more than it names.
HOLD = "dd if=/dev/zero of=/dev/null bs={}M count=1"
WRITE = "dd if=/dev/zero of={} bs=1M count={}"


@pytest.fixture
def has_cgroup(engine):
    """Rootless engines get one only from systemd, which the virtual machine alone has."""
    is_allowed = vm.SESSION == "login" if vm.SESSION else os.geteuid() == 0
    return is_allowed and engine.launcher != "apptainer"


@pytest.fixture
def needs_cgroup(has_cgroup):
    if not has_cgroup:
        pytest.skip("no limit on memory is enforced here")


def used(box, service="default"):
    return box.record().services[service]


def test_it_agrees_with_work_of_a_known_size(bare, archive, has_cgroup):
    with tarfile.open(archive("plain")) as saved:
        digest = json.load(saved.extractfile("manifest.json"))[0]["Config"].removesuffix(".json")
    with SyncSandbox(config := bare()) as box:
        idle = used(box)
        output(box, BURN.format(2 if vm.SESSION else 1))
        burnt = used(box).cpu_seconds - idle.cpu_seconds
        output(box, f"{HOLD.format(300)}; {WRITE.format('/home/agent/a', 8)}")
        output(box, "mkdir -m 700 closed; mv a closed; ln closed/a b", user="0", cwd="/home/agent")
        output(box, "chown -R agent /home/agent")
    last = used(box)
    print(f"measured: {burnt} s, {last}")

    assert burnt == pytest.approx(2 if vm.SESSION else 1, rel=0.1)
    assert last.disk_bytes == pytest.approx(8 * MIB, rel=0.1)
    assert last.peak_memory_bytes == (pytest.approx(300 * MIB, rel=0.1) if has_cgroup else None)
    assert last.oom_kills == (0 if has_cgroup else None)
    assert (last.image, last.image_digest) == (config.image, f"sha256:{digest}")
    assert (last.memory_limit_bytes, last.disk_limit_bytes, last.limits_met) == (None, None, ())


@pytest.mark.slow
def test_time_is_not_lost_with_a_guest_that_is_replaced_or_a_restart(project):
    again = f"[ -e /ran ] && >/again && exec sleep 1d; {BURN.format(1)}; >/ran; exec sleep 1d"
    with SyncSandbox(project(default={"command": ["sh", "-c", again], "restart": "always"})) as box:
        support.require_own_namespaces(box)
        output(box, "until [ -e /ran ]; do sleep .2; done")
        output(box, BURN.format(1) + "; echo new:x:77: >>/etc/group")
        output(box, "sleep .5")
        before = used(box).cpu_seconds
        assert before > 1.9
        with pytest.raises(SandboxLostError):
            box.exec("kill -9 $(pidof sleep); exec tail -f /dev/null")

        def is_back():
            try:
                return box.exec("test -e /again").success
            except SandboxLostError:
                return False

        support.wait_until(is_back, interval=0.3)
        output(box, BURN.format(1))
        assert used(box).cpu_seconds > before + 0.9


@pytest.mark.slow
def test_a_kill_in_the_background_is_warned_of_with_no_call(bare, needs_cgroup, caplog):
    with SyncSandbox(bare(memory="32m")) as box:
        assert used(box).memory_limit_bytes == 32 * MIB
        box.spawn(HOLD.format(200))
        support.wait_until(lambda: "ran out of memory (limit 32.0 MiB)" in caplog.text)
        assert (used(box).oom_kills, used(box).limits_met) == (1, ("memory",))


@pytest.mark.slow
def test_a_service_that_dies_of_memory_keeps_its_record(project, needs_cgroup):
    hog = ["sh", "-c", f"until [ -e /go ]; do sleep .1; done; exec {HOLD.format(200)}"]
    config = project(default={}, hog={"command": hog, "mem_limit": "32m", "init": False})
    with SyncSandbox(config) as box:
        assert used(box, "hog").memory_limit_bytes == 32 * MIB
        with pytest.raises(SandboxLostError, match="out of memory"):
            box.service("hog").exec(">/go; sleep 600")
    assert list(box.record().services) == ["default", "hog"]
    assert (used(box).limits_met, used(box, "hog").limits_met) == ((), ("memory",))
    assert used(box, "hog").peak_memory_bytes == 32 * MIB


@pytest.mark.slow
def test_a_refused_process_is_a_limit_met(compose, needs_cgroup):
    with SyncSandbox(compose(command="sleep 1d", pids_limit=20)) as box:
        assert not box.exec("for i in $(seq 30); do sleep 1 & done; wait").success
        assert used(box).limits_met == ("pids",)


def test_passing_disk_stops_that_sandbox_alone_and_says_why(bare):
    told = r"stopped, because it wrote \d+\.\d MiB and its disk limit is 5.0 MiB"
    with SyncSandbox(bare(disk="5m")) as box, box.fork() as neighbour:
        output(box, WRITE.format("/within", 4))
        with pytest.raises(SandboxLostError, match=told):
            box.exec(WRITE.format("/beyond", 8) + "; sleep 600")
        with pytest.raises(SandboxLostError, match=told):
            box.exec("true", user="agent")
        output(neighbour, WRITE.format("/within", 4))
        assert [change.path for change in box.changes()] == ["/beyond", "/within"]
        assert (box.status, used(box).limits_met) == ("failed", ("disk",))
        assert used(box).disk_bytes > used(box).disk_limit_bytes == 5 * MIB


@pytest.mark.slow
@pytest.mark.parametrize(
    "writer",
    [
        "exec 5>/nameless; rm /nameless; head -c 9000000 /dev/zero >&5",
        "mkdir -m 700 /closed; chown 9 /closed; " + WRITE.format("/closed/file", 9),
    ],
    ids=["nameless", "closed"],
)
def test_storage_opt_stops_a_service_for_good_however_it_writes(project, writer):
    beat = ["sh", "-c", "while :; do echo >>/data/beats; sleep .05; done"]
    keys = {"storage_opt": {"size": "5m"}, "restart": "always", "command": beat}
    volumes = {"volumes": ["data:/data", "/private"]}
    with SyncSandbox(project("plain", ["data"], default=volumes, small=keys | volumes)) as box:
        small = box.service("small")
        output(small, f"{WRITE.format('/data/a', 9)}; {WRITE.format('/private/b', 9)}")
        assert used(box, "small").disk_bytes < MIB
        with pytest.raises(SandboxLostError, match="disk limit"):
            small.exec(f"{writer}; sleep 600")
        output(box, "sleep 1; >/data/beats; sleep 2; test ! -s /data/beats")


@pytest.mark.slow
@pytest.mark.parametrize("is_job", [False, True])
def test_what_a_service_writes_as_it_starts_is_not_blamed_on_the_agent(project, is_job):
    script = WRITE.format("/large", 9) + ("" if is_job else "; >/ready; sleep 1d")
    big = {"command": ["sh", "-c", script], "storage_opt": {"size": "5m"}}
    big |= {} if is_job else {"healthcheck": {"test": "test -e /ready", "interval": "0.2s"}}
    condition = "service_completed_successfully" if is_job else "service_healthy"
    config = project(default={"depends_on": {"big": {"condition": condition}}}, big=big)
    with pytest.raises(StartupError, match=r"'big' has written 9\.\d MiB as it started"):
        SyncSandbox(config).start()


def test_each_samples_log_has_its_record_and_its_warnings(bare, has_cgroup):
    commands = {"modest": "true", "writer": WRITE.format("/large", 9) + "; sleep 600"}
    commands |= {"hog": f"{HOLD.format(200)} | cat"} if has_cgroup else {}
    config = bare(disk="5m", memory="64m" if has_cgroup else None, env={"KEY": "hunter2-hunter2"})
    settings = eval_settings(config) | {"CONTRACT_COMMANDS": json.dumps(commands)}

    log = support.run_eval(
        support.ROOT / "tests/contract/tasks.py@greedy", model=None, env=settings
    )

    found = {}
    for sample in log.samples:
        (event,) = [e for e in sample.events if e.event == "info"]
        assert (event.source, event.data["format_version"]) == ("dash_sandboxes", 1)
        assert "hunter2" not in json.dumps(event.data)
        order = [e.message.message if e.event == "logger" else e.event for e in sample.events]
        warned = [n for n, text in enumerate(order) if "ran out of memory" in text]
        last_call = max(n for n, text in enumerate(order) if text == "tool")
        found[sample.id] = (
            sample.scores["includes"].value,
            event.data["services"]["default"]["limits_met"],
            [n < last_call for n in warned],
        )
        if sample.id == "writer":
            errors = [m.error.message for m in sample.messages if m.role == "tool"]
            assert ["disk limit is 5.0 MiB" in each for each in errors] == [True, True]
    expected = {"modest": ("C", [], []), "writer": ("I", ["disk"], [])}
    assert found == expected | ({"hog": ("C", ["memory"], [True])} if has_cgroup else {})
