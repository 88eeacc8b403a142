"""The provider's calls, and which of their errors Inspect shows to the model."""

import errno
import gc
import inspect

import anyio
import pytest
from inspect_ai._util.error import PrerequisiteError, exception_hook
from inspect_ai.model._call_tools import tool_call_error
from inspect_ai.util import (
    ComposeConfig,
    ComposeService,
    OutputLimitExceededError,
    SandboxEnvironment,
    SandboxTimeoutError,
    SandboxUserUnsupportedError,
)

from dash_sandboxes import EngineError, ImageError, PodmanConfig, PodmanSandboxEnvironment, podman
from tests import support
from tests.provider.conftest import environments


@pytest.fixture(scope="module")
def sandbox(busybox_image):
    with environments(busybox_image) as made:
        yield made["default"]


def test_exec_has_inspects_parameters_and_one_of_ours():
    ours, theirs = (
        inspect.signature(c.exec) for c in (PodmanSandboxEnvironment, SandboxEnvironment)
    )
    assert list(ours.parameters) == [*theirs.parameters, "truncate"]


async def test_a_timeout_carries_its_output(sandbox):
    with pytest.raises(SandboxTimeoutError) as caught:
        await sandbox.exec(["sh", "-c", "echo so far; sleep 600"], timeout=2)
    assert (caught.value.truncated_output, caught.value.reason) == ("so far\n", "command")


@pytest.mark.parametrize(
    ("path", "code"),
    [("/tmp/fifo", errno.EINVAL), ("/etc/passwd/x", errno.ENOTDIR), ("/tmp/loop", errno.ELOOP)],
)
async def test_what_the_agent_put_at_a_path_reaches_the_model(sandbox, path, code):
    await sandbox.exec(["sh", "-c", "mkfifo /tmp/fifo; ln -s loop /tmp/loop"])
    with pytest.raises(OSError) as caught:
        await sandbox.read_file(path)
    assert (caught.value.errno, caught.value.filename) == (code, path)
    assert tool_call_error(caught.value, "tool")


async def test_the_agent_cannot_stage_an_io_error_of_the_hosts(sandbox):
    await sandbox.exec(["ln", "-s", "/proc/self/mem", "/tmp/answer"])
    for use in (sandbox.read_file("/tmp/answer"), sandbox.write_file("/tmp/answer", "text")):
        with pytest.raises(OSError) as caught:
            await use
        assert tool_call_error(caught.value, "tool")


async def test_an_unknown_user_fails_the_sample(sandbox):
    with pytest.raises(SandboxUserUnsupportedError, match="stranger") as caught:
        await sandbox.exec(["true"], user="stranger")
    assert tool_call_error(caught.value, "tool") is None


async def test_a_broken_engine_fails_the_sample(busybox_image, monkeypatch):
    with environments(busybox_image) as made, monkeypatch.context() as patch:
        patch.setenv("PATH", "/nowhere")
        with pytest.raises(EngineError, match=r"(?i)podman") as caught:
            await made["default"].exec(["true"], user="agent")
    assert tool_call_error(caught.value, "tool") is None
    assert "apt install podman" in caught.value.message  # the attribute that Inspect logs


async def test_long_output_is_cut_or_raises_as_configured(sandbox, busybox_image):
    flood = ["sh", "-c", "yes | head -c 11000000; echo end"]
    done = await sandbox.exec(flood)
    assert len(done.stdout) == 10 << 20 and done.stdout.endswith("end\n")
    with pytest.raises(OutputLimitExceededError, match="10 MiB") as caught:
        await sandbox.exec(flood, truncate=False)
    assert caught.value.truncated_output == done.stdout
    with environments(PodmanConfig(image=busybox_image, truncate=False)) as made:
        with pytest.raises(OutputLimitExceededError, match="10 MiB"):
            await made["default"].exec(flood)
        assert await made["default"].exec(flood, truncate=True) == done


async def test_it_says_which_container_and_folder_it_uses(sandbox):
    assert podman() is type(sandbox)
    await sandbox.write_file("marker", "mine")
    path = f"{sandbox.working_dir}/marker"
    assert support.podman("exec", sandbox.container_id, "cat", path).stdout == "mine"
    attached = podman()(sandbox.container_id, "/tmp")
    assert (attached.container_id, attached.working_dir) == (sandbox.container_id, "/tmp")
    assert await attached.read_file(path) == "mine"


async def test_a_subclass_may_set_the_attributes_itself(sandbox):
    class Mine(podman()):
        def __init__(self, container):
            super().__init__(container)
            self.container_id, self.working_dir = container, "/workspace"

    assert (await Mine(sandbox.container_id).exec(["pwd"])).stdout == "/workspace\n"


async def test_the_connection_opens_a_shell(sandbox):
    connection = await sandbox.connection()
    assert connection.vscode_command[-1] == connection.container
    as_agent = await sandbox.connection(user="agent")
    assert as_agent.vscode_command is None
    command = as_agent.command.replace(" -it ", " -i ")
    shell = support.run("sh", "-c", command, input="id -un; pwd", env=support.baseline_env())
    assert shell.stdout == "agent\n/workspace\n"


async def test_a_compose_config_with_ports(busybox_image, private_network):
    service = ComposeService(image=busybox_image, command="sleep 600", ports=["127.0.0.1::80"])
    with environments(ComposeConfig(services={"default": service})) as made:
        (port,) = (await made["default"].connection()).ports
    assert (port.container_port, port.protocol, port.mappings[0].host_ip) == (
        80,
        "tcp",
        "127.0.0.1",
    )


async def test_with_no_config_the_current_folder_is_searched(busybox_image, tmp_path, monkeypatch):
    (tmp_path / "Containerfile").write_text(f"FROM {busybox_image}\nENV FOUND=yes\n")
    monkeypatch.chdir(tmp_path)
    with environments(None) as made:
        assert (await made["default"].exec(["sh", "-c", "echo $FOUND"])).stdout == "yes\n"


async def test_a_bad_config_fails_before_any_sample(private_network, no_leftovers, capsys):
    config = "[red]/missing.yaml"
    with pytest.raises(PrerequisiteError) as caught:
        await PodmanSandboxEnvironment.task_init("startup", config)
    assert config in str(caught.value)  # what a task's panel shows
    exception_hook()(caught.type, caught.value, caught.tb)
    assert config in capsys.readouterr().out.replace("\n", "")


async def test_a_dockerfile_that_is_refused_fails_before_any_sample(private_network, tmp_path):
    (tmp_path / "Dockerfile").write_text("FROM scratch\nCOPY --chmod=+x Dockerfile /\n")
    with pytest.raises(PrerequisiteError, match=r"Dockerfile:2.*--chmod"):
        await PodmanSandboxEnvironment.task_init("startup", str(tmp_path / "Dockerfile"))


def test_a_missing_image_fails_its_sample(private_network, no_leftovers):
    with pytest.raises(ImageError, match="localhost/no-such"), environments("localhost/no-such"):
        pass


async def test_attaching_leaves_the_container_running_and_no_guest_in_it(busybox_image):
    started = support.podman(
        "run", "-d", "--network=none", "-u", "agent", busybox_image, "sleep", "600"
    )
    container = started.stdout.strip()
    try:
        attached = PodmanSandboxEnvironment(container)
        with anyio.move_on_after(0.01):  # a first call that is cancelled must not end it
            await attached.read_file("/etc/passwd")
        await attached.write_file("first", "a file call makes the working directory too")
        done = await attached.exec(["sh", "-c", "id -un; pwd; touch mine"])
        assert (done.stdout, done.success) == ("agent\n/workspace\n", True)
        assert await attached.read_file("mine", user="root") == ""
        del attached
        gc.collect()
        support.wait_until(lambda: "guest" not in support.podman("exec", container, "ps").stdout)
    finally:
        support.podman("rm", "-ft0", container)
    with pytest.raises(EngineError, match="Cannot attach"):
        await PodmanSandboxEnvironment(container).exec(["true"])
