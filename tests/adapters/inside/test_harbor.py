"""Against Harbor 0.26.0."""

import contextlib
import http.server
import json
import shlex
import shutil
import sys
import threading
from pathlib import Path

import pytest
from harbor.environments.factory import EnvironmentFactory
from harbor.models.task.config import EnvironmentConfig, NetworkPolicy
from harbor.models.trial.paths import TrialPaths

from dash_sandboxes import ConfigError, EngineError, NotRunningError, StartupError
from tests import support
from tests.adapters.helpers import PYTHON_IMAGE, documented, standing_in
from tests.networks.outside import make_outside

pytestmark = pytest.mark.usefixtures("no_leftovers")

EXAMPLE = "examples/harbor/word-count"
ENVIRONMENT = "dash_sandboxes.adapters.harbor:PodmanEnvironment"
HARBOR = Path(sys.executable).with_name("harbor")
OFFLINE = {"HARBOR_TELEMETRY": 0, "LITELLM_LOCAL_MODEL_COST_MAP": True}


def harbor_run(tmp_path, *arguments, task=EXAMPLE):
    """Run the documented command, and give its trial's result and folder."""
    _, *words = shlex.split(documented("Harbor", "sh").replace(EXAMPLE, str(task)))
    with standing_in(support.DEBIAN, PYTHON_IMAGE):
        done = support.run(
            *(HARBOR, *words, "-y", "-o", tmp_path, *arguments),
            env=OFFLINE,
            cwd=support.ROOT,
        )
    print(done.stdout, done.stderr)
    (result,) = tmp_path.glob("*/*/result.json")
    for log in result.parent.glob("*/*.txt"):
        print(log, log.read_text())
    return json.loads(result.read_text()), result.parent


def create(tmp_path, files=None, *, network="no-network", hosts=(), options=None, **task):
    folder = tmp_path / "environment"
    folder.mkdir()
    for name, text in (files or {}).items():
        (folder / name).write_text(text)
    return EnvironmentFactory.create_environment_from_import_path(
        ENVIRONMENT,
        environment_dir=folder,
        environment_name="task",
        session_id="task__1__env",
        trial_paths=TrialPaths(tmp_path / "trial"),
        task_env_config=EnvironmentConfig(**{"docker_image": support.DEBIAN} | task),
        network_policy=NetworkPolicy(network_mode=network, allowed_hosts=hosts),
        **(options or {}),
    )


@contextlib.asynccontextmanager
async def running(environment):
    await environment.start(force_build=False)
    try:
        yield environment
    finally:
        await environment.stop(delete=True)


def test_the_oracle_scores_one_on_the_documented_task(tmp_path):
    result, trial = harbor_run(tmp_path)

    assert result["exception_info"] is None
    assert result["verifier_result"]["rewards"] == {"reward": 1.0}
    assert (trial / "agent" / "oracle.txt").exists()


async def test_commands_and_copies_behave_as_on_docker(tmp_path):
    mount = {"type": "bind", "source": str(tmp_path), "target": "/host", "read_only": True}
    environment = create(
        tmp_path,
        {"loose.txt": "uploaded"},
        workdir="/task",
        env={"FROM_TASK": "a $b"},
        options={"mounts": [mount], "persistent_env": {"FROM_TRIAL": "c"}},
    )
    with pytest.raises(NotRunningError):
        await environment.exec("true")

    async with running(environment):
        result = await environment.exec('echo "$PWD $FROM_TASK"; echo $(<loose.txt) >&2; echo z')
        assert (result.stdout, result.stderr) == ("/task a $b\nuploaded\nz\n", None)
        result = await environment.exec("echo $FROM_TRIAL $X; exit 4", env={"X": "d"})
        assert (result.stdout, result.return_code) == ("c d\n", 4)
        assert "syntax error" in (await environment.exec("if then")).stdout
        assert (await environment.exec("ls /sys/class/net")).stdout == "lo\n"
        assert "Read-only" in (await environment.exec("touch /host/file")).stdout
        with environment.with_default_user("agent"):
            assert (await environment.exec("whoami")).stdout == "agent\n"
            assert (await environment.exec("whoami", user=0)).stdout == "root\n"
        with pytest.raises(RuntimeError, match=r"^Command timed out after 1 seconds$"):
            await environment.exec("sleep 500", timeout_sec=1)

        heard = []

        async def hear(text, stream):
            heard.append((text, stream))

        with environment.scoped_output_callback(hear):
            await environment.exec("echo aloud")
        assert heard == [("aloud\n", "stdout")]

        private = tmp_path / "private"
        private.mkdir(mode=0o700)
        (private / "new").write_text("new")
        await environment.exec("mkdir -m 777 /open; echo old >/open/old; mkfifo /open/pipe")
        await environment.upload_dir(private, "/open")
        await environment.upload_file(private / "new", "/open/deep/renamed")
        assert (await environment.exec("stat -c %a /open")).stdout == "777\n"
        await environment.download_dir("/open", tmp_path / "back")
        await environment.download_file("/open/old", private / "new")
        copied = {str(path.relative_to(tmp_path / "back")) for path in tmp_path.glob("back/**/*")}
        assert copied == {"old", "new", "deep", "deep/renamed"}
        assert (private / "new").read_text() == "old\n"


async def test_a_failure_of_podman_also_fails_the_verifiers_calls(tmp_path, broken_podman):
    async with running(create(tmp_path)) as environment:
        with broken_podman(), pytest.raises(EngineError, match="disk I/O error"):
            await environment.exec("true", user="agent")

        with pytest.raises(EngineError):
            await environment.exec("true")
        with pytest.raises(EngineError):
            await environment.download_dir("/logs", tmp_path / "logs")


@pytest.mark.parametrize(
    ("arguments", "refusal"),
    [
        ({"gpus": 1}, "GPU"),
        ({"network": "allowlist", "hosts": ["2001:db8::1"]}, "IPv6"),
        ({"options": {"colour": "red"}}, "Unknown option 'colour'"),
        ({"options": {"auto_mounting": True}}, "automatic host mounts"),
        ({"docker_image": None}, "no environment definition"),
    ],
)
def test_what_it_cannot_do_is_refused(tmp_path, arguments, refusal):
    with pytest.raises((RuntimeError, ValueError, FileNotFoundError), match=refusal):
        create(tmp_path, **arguments)


async def test_no_network_cannot_be_undone_by_the_compose_file(tmp_path):
    compose = "services: {main: {network_mode: host}}"

    with pytest.raises(ConfigError, match="'main' has network_mode: host"):
        await create(tmp_path, {"docker-compose.yaml": compose}).start(force_build=False)


PROBE = """
for url in allowed.test other.test a.b.wild.test rebound.test; do curl -s $url && echo; done
"""


@pytest.mark.parametrize(
    ("policies", "agent", "verifier"),
    [
        (
            """
            environment = {network_mode = "no-network"}
            agent = {network_mode = "allowlist", allowed_hosts = ["allowed.test", "*.wild.test"]}
            verifier = {network_mode = "public"}
            """,
            ["allowed.test", "a.b.wild.test"],
            ["allowed.test", "other.test", "a.b.wild.test"],
        ),
        pytest.param(
            'environment = {network_mode = "allowlist", allowed_hosts = ["other.test"]}',
            ["other.test"],
            ["other.test"],
            marks=pytest.mark.slow,
        ),
        pytest.param(
            'agent = {network_mode = "no-network"}',
            [],
            ["allowed.test", "other.test", "a.b.wild.test"],
            marks=pytest.mark.slow,
        ),
    ],
    ids=["by phase", "one list", "only the agent is closed"],
)
def test_each_phase_reaches_what_its_policy_allows(tmp_path, policies, agent, verifier):
    task = shutil.copytree(support.ROOT / EXAMPLE, tmp_path / "task")
    (task / "task.toml").write_text(policies)
    for script in ("solution/solve.sh", "tests/test.sh"):
        (task / script).write_text(f"{(task / script).read_text()}{PROBE}true\n")
    make_outside()

    with serving_names():
        result, trial = harbor_run(tmp_path / "jobs", task=task)

    assert result["exception_info"] is None
    assert result["verifier_result"]["rewards"] == {"reward": 1.0}
    assert (trial / "agent/oracle.txt").read_text().split() == agent
    assert (trial / "verifier/test-stdout.txt").read_text().split() == verifier


@contextlib.contextmanager
def serving_names():
    """Answers each request with the name that it asked for."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(f"HTTP/1.0 200 OK\r\n\r\n{self.headers['Host']}".encode())

    with http.server.ThreadingHTTPServer(("", 80), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield
        server.shutdown()


@pytest.mark.slow
def test_the_oracle_scores_one_with_rootless_podman(unprivileged):
    jobs = unprivileged.mkdtemp()
    unprivileged.podman("tag", unprivileged.load(support.DEBIAN), PYTHON_IMAGE)
    try:
        words = ["run", "-p", support.ROOT / EXAMPLE, "-a", "oracle", "--env", ENVIRONMENT, "-y"]
        unprivileged.run(HARBOR, *words, "-o", jobs, env=OFFLINE)
    finally:
        unprivileged.podman("untag", support.DEBIAN, PYTHON_IMAGE)

    (result,) = (json.loads(path.read_text()) for path in jobs.glob("*/*/result.json"))
    assert result["exception_info"] is None
    assert result["verifier_result"]["rewards"] == {"reward": 1.0}


@pytest.mark.slow
def test_an_agent_that_does_nothing_scores_zero(tmp_path):
    result, _ = harbor_run(tmp_path, "-a", "nop")

    assert result["exception_info"] is None
    assert result["verifier_result"]["rewards"] == {"reward": 0.0}


@pytest.mark.slow
def test_a_task_that_cannot_be_built_gets_no_reward(tmp_path):
    task = shutil.copytree(support.ROOT / EXAMPLE, tmp_path / "task")
    (task / "environment" / "Dockerfile").write_text(f"FROM {support.DEBIAN}\nRUN exit 7\n")

    result, _ = harbor_run(tmp_path / "jobs", task=task)

    assert result["exception_info"]["exception_type"] == "ImageError"
    assert result["verifier_result"] is None


@pytest.mark.slow
def test_a_compose_task_with_a_sidecar_and_an_unprivileged_agent(tmp_path):
    task = shutil.copytree(support.ROOT / EXAMPLE, tmp_path / "task")
    with (task / "environment" / "Dockerfile").open("a") as dockerfile:
        dockerfile.write("RUN chown agent /app\n")
    (task / "task.toml").write_text("""
        artifacts = [{source = "/site/index.html", service = "oracle"}]
        [agent]
        user = "agent"
        [environment]
        network_mode = "no-network"
        env = {ANSWER = "15"}
    """)
    (task / "environment" / "docker-compose.yaml").write_text(f"""
        services:
          main:
            depends_on: {{oracle: {{condition: service_healthy}}}}
          oracle:
            image: {support.BUSYBOX}
            command: sh -c 'mkdir /site; echo ${{ANSWER}} >/site/index.html; httpd -f -h /site'
            healthcheck: {{test: wget -qO- 127.0.0.1, interval: 1s, retries: 100}}
    """)
    (task / "solution" / "solve.sh").write_text(
        "#!/bin/bash\nid -un; ip route; curl oracle >count.txt"
    )

    result, trial = harbor_run(tmp_path / "jobs", task=task)

    assert result["exception_info"] is None
    assert result["verifier_result"]["rewards"] == {"reward": 1.0}
    printed = (trial / "agent" / "oracle.txt").read_text()
    assert printed.startswith("agent\n")
    assert "default via" not in printed
    assert [path.read_text() for path in trial.glob("artifacts/**/index.html")] == ["15\n"]


@pytest.mark.slow
async def test_a_public_task_has_a_route_out_and_its_limits(tmp_path):
    overlay = tmp_path / "overlay.yaml"
    overlay.write_text("services: {main: {hostname: overlaid}}")
    options = {"extra_docker_compose": [overlay]}

    async with running(create(tmp_path, network="public", memory_mb=64, options=options)) as box:
        assert "default via" in (await box.exec("ip route")).stdout
        assert (await box.exec("hostname")).stdout == "overlaid\n"
        limits = "cat /sys/fs/cgroup/{memory.max,memory/memory.limit_in_bytes} 2>/dev/null"
        assert int((await box.exec(limits)).stdout) == 64 * 1024**2


@pytest.mark.slow
async def test_an_image_with_no_bash_does_not_start(tmp_path):
    logs = {"type": "bind", "source": str(tmp_path), "target": "/logs/agent"}
    environment = create(tmp_path, docker_image=support.BUSYBOX, options={"auto_mounts": [logs]})

    with pytest.raises(StartupError, match="needs bash"):
        await environment.start(force_build=False)
