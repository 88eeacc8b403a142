"""The compose files of inspect-evals on Apptainer."""

import dataclasses
import json

import pytest

from dash_sandboxes import ApptainerConfig, SyncSandbox
from dash_sandboxes._loading.resolve import Resolved, resolve
from dash_sandboxes._model.project import Healthcheck
from tests.clusters.helpers import cli
from tests.compose.catalogue import compose_files, metadata_for
from tests.networks.helpers import output

# They differ in the number of services, in their networks, and in what else they ask for.
SHAPES = [
    "theagentcompany/tasks/admin_check_employees_budget_and_reply",
    *(
        pytest.param(shape, marks=pytest.mark.slow)
        for shape in (
            "agentdojo/data/suites/workspace_plus/terminal",
            "assistant_bench",
            "cybench/challenges/chunky",
            "cybench/challenges/sop",
            "cybench/challenges/walking_to_the_sea_side",
            "cybergym/task_template",
            "gdm_in_house_ctf/challenges/pw_reuse",
            "gdm_self_proliferation/data/sp01",
            "gdm_self_reasoning/data/max_tokens",
            "osworld",
            "theagentcompany/tasks/test_rocketchat_load_npcs",
        )
    ),
]


def test_apptainer_accepts_nine_in_ten():
    done = cli("check", "--json", "--provider", "apptainer", *compose_files(), check=False)
    files = json.loads(done.stdout)["files"]
    assert len(files) > 140
    assert sum(each["supported"] for each in files) >= 0.9 * len(files)
    (refused,) = (each for each in files if "/core_bench/" in each["file"])
    assert "privileged" in refused["errors"][0]["message"]


def with_stand_ins(project, image):
    """What belongs to the real images is replaced. Networks, mounts and start order stay."""
    jobs = {
        name
        for each in project.services.values()
        for name, dependency in each.depends_on.items()
        if dependency.condition == "service_completed_successfully"
    }
    services = {
        name: dataclasses.replace(
            each.on_image(image),
            entrypoint=(),
            command=("true",) if name in jobs else ("sleep", "1d"),
            user=None,
            healthcheck=Healthcheck(test=("CMD", "true"), interval=0.1),
        )
        for name, each in project.services.items()
    }
    return dataclasses.replace(project, services=services)


@pytest.mark.clusters
@pytest.mark.parametrize("shape", SHAPES)
def test_a_file_of_each_shape_starts(shape, image, monkeypatch):
    monkeypatch.setenv("DASH_SANDBOXES_ALLOW_HOSTS", "*")  # pasta needs the virtual machine
    (file,) = (path for path in compose_files() if path.match(f"{shape}/compose.y*ml"))
    config, project = resolve(file, ApptainerConfig, metadata_for(file))
    with SyncSandbox(Resolved(config, with_stand_ins(project, image("busybox")))) as box:
        assert output(box, "echo up") == "up"
        own = project.services[project.default].networks.keys()
        for name in box.services[1:]:
            is_peer = bool(own & project.services[name].networks.keys())
            assert box.exec(f"ping -c1 {name}").success == is_peer
