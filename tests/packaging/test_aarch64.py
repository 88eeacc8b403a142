"""The channel's tests of commands and files, on the release's aarch64 guest under qemu-user."""

import shutil

import pytest

from dash_sandboxes._engines.podman import guest as mounted_guest
from dash_sandboxes._guest import GUEST_DIR
from tests import support
from tests.channel.conftest import box, sync_box  # noqa: F401
from tests.channel.test_commands import *  # noqa: F403
from tests.channel.test_files import *  # noqa: F403
from tests.support.host import made_by_setup

pytestmark = pytest.mark.slow

LAUNCHER = f'#!/bin/sh\nexec {GUEST_DIR}/qemu {GUEST_DIR}/aarch64/guest "$@"\n'


@pytest.fixture(scope="module")
def variant(tmp_path_factory):
    built = made_by_setup(support.dev_cache() / "aarch64")
    folder = tmp_path_factory.mktemp("emulated-guest")
    (folder / "aarch64").mkdir()
    shutil.copy(built / "guest", folder / "aarch64")
    shutil.copy(built / "qemu", folder)
    (folder / "guest").write_text(LAUNCHER)
    for path in (folder, *folder.rglob("*")):
        path.chmod(0o755)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(mounted_guest, "guest_folder", lambda _: folder)
        yield "aarch64"


def test_it_is_the_emulated_guest_that_answers(sync_box):  # noqa: F811
    assert f"{GUEST_DIR}/aarch64/guest" in sync_box.exec("cat /proc/$PPID/cmdline").stdout
