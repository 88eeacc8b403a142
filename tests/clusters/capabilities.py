"""The manual's table of what each provider can do, found by asking real sandboxes to do it.

`scripts/cluster .venv/bin/python -m tests.clusters.capabilities` prints it.
"""

import contextlib
import functools
import json
import tempfile
from pathlib import Path

import dash_sandboxes
from dash_sandboxes import (
    ApptainerConfig,
    BridgeConfig,
    OciConfig,
    PodmanConfig,
    SlurmConfig,
    SyncSandbox,
    UnknownUserError,
    UnsupportedError,
)
from dash_sandboxes._model.engine import Measurable, Snapshotting
from dash_sandboxes._runtime.loop import call_sync
from dash_sandboxes.bridge import BridgeServer
from tests import support
from tests.clusters.helpers import compose
from tests.support.provider import one_sample

PAGE = support.ROOT / "docs/reference/providers.md"
ENGINES = {
    "`podman`": PodmanConfig,
    "`oci`": OciConfig,
    "`apptainer`": ApptainerConfig,
    "`slurm` with Apptainer": SlurmConfig,
    "`slurm` with Podman": functools.partial(SlurmConfig, engine="podman"),
    "`slurm` with `oci`": functools.partial(SlurmConfig, engine="oci"),
}


def works(attempt):
    """False only for a refusal. Any other failure is a fault."""
    try:
        attempt()
    except (UnsupportedError, UnknownUserError, NotImplementedError):
        return False
    return True


def starts_from(make_config, file):
    def attempt():
        with SyncSandbox(make_config(file=file)) as box:
            assert box.exec("true").success

    return make_config is not None and works(attempt)


def filters(make_config, image):
    with SyncSandbox(make_config(image=image, allow_hosts=["allowed.test"])) as box:
        return "198.18." in box.exec("nslookup allowed.test").stdout


def as_other_user(box):
    assert box.exec("id -un", user="agent").stdout == "agent\n"


def with_streams(box, folder):
    assert box.spawn("exit 3").wait() == 3
    box.upload(folder / "Dockerfile", "/tmp/sent")
    box.download("/tmp/sent", folder / f"back-{box.id}")


def has_shell(config):
    provider = getattr(dash_sandboxes, f"{config.provider.capitalize()}SandboxEnvironment")
    with one_sample(provider, config) as made:
        return works(lambda: call_sync(made["default"].connection()))


def abilities(config, make_config, folder):
    """`make_config` is None for a provider that starts no sandbox of its own."""
    with SyncSandbox(config) as box:
        container = box._async._running.services["default"].container
        saves, has_stats = isinstance(container, Snapshotting), isinstance(container, Measurable)
        assert works(lambda: box.delete_snapshot(box.snapshot())) == saves
        forks = works(lambda: box.fork().stop())
        assert works(box.stats) == has_stats
        changes = works(box.changes)
        other_users = works(lambda: as_other_user(box))
        streams = works(lambda: with_streams(box, folder))
    return {
        "Several services": starts_from(make_config, folder / "compose.yaml"),
        "Allow-lists": make_config is not None and filters(make_config, config.image),
        "Dockerfiles and `build`": starts_from(make_config, folder / "Dockerfile"),
        "Commands as other users": other_users,
        "`fork` and `forks`": forks,
        "`snapshot`": saves,
        "`stats`": has_stats,
        "`changes`": changes,
        "`spawn`, `upload` and `download`": streams,
        "A shell for a person (`connection`)": has_shell(config),
    }


@contextlib.contextmanager
def bridged(image, folder):
    with (
        SyncSandbox(ApptainerConfig(image=image)) as box,
        BridgeServer(box, binding_dir=folder, user_id="one"),
    ):
        yield BridgeConfig(binding_dir=folder, user_id="one")


def table():
    image = support.UnprivilegedUser().load(support.BUSYBOX)
    with tempfile.TemporaryDirectory() as name:
        folder, service = Path(name), compose(image)["services"]["default"]
        services = {"default": service, "second": service}
        (folder / "compose.yaml").write_text(json.dumps({"services": services}))
        (folder / "Dockerfile").write_text(f"FROM {image}\nENV BUILT=yes\n")
        columns = {key: abilities(make(image=image), make, folder) for key, make in ENGINES.items()}
        with bridged(image, folder) as config:
            columns["`bridge`"] = abilities(config, None, folder)
    alike = {}  # providers that can do the same things share a column
    for name, found in columns.items():
        alike.setdefault(tuple(found.values()), []).append(name)
    rows = [["", *map(", ".join, alike.values())], ["---"] * (1 + len(alike))]
    for number, label in enumerate(columns["`podman`"]):
        rows.append([label, *("yes" if answers[number] else "no" for answers in alike)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


if __name__ == "__main__":
    print(table())
