from pathlib import Path

import pytest

from dash_sandboxes import PodmanConfig, Sandbox, SyncSandbox, _guest
from dash_sandboxes._engines.podman import guest as mounted_guest
from dash_sandboxes._engines.podman.host import Host
from tests import support


@pytest.fixture(scope="session")
def sanitized_guest(tmp_path_factory):
    """A folder to mount in place of the guest's. That build needs the image's C library."""
    folder = tmp_path_factory.mktemp("sanitized-guest")
    folder.chmod(0o755)
    sources = [
        *Path(_guest.__file__).parent.glob("*.c"),
        Path(__file__).parent / "sanitizer_options.c",
    ]
    support.run(
        *["cc", "-std=c11", "-O1", "-g", "-Wall", "-Wextra", "-Werror", "-o", folder / "guest"],
        *["-fsanitize=address,undefined", "-fno-sanitize-recover=all"],
        *["-static-libasan", "-static-libubsan", *sources],
    )
    return folder


@pytest.fixture(scope="module", params=["socket", "stdio", "sanitized"])
def variant(request):
    with pytest.MonkeyPatch.context() as patch:
        if request.param == "stdio":
            patch.setattr(Host, "passes_descriptors", False)
        if request.param == "sanitized":
            folder = request.getfixturevalue("sanitized_guest")
            patch.setattr(mounted_guest, "guest_folder", lambda _: folder)
        yield request.param


@pytest.fixture(scope="module")
def sync_box(variant, debian_image):
    with SyncSandbox(PodmanConfig(image=debian_image, user="agent")) as box:
        support.require_own_namespaces(box)
        yield box
        assert box.exec("cat /tmp/sanitizer.*", user="root").stdout == ""


@pytest.fixture
def box(sync_box) -> Sandbox:
    """One sandbox for the module, whose default user is not root."""
    return sync_box._async
