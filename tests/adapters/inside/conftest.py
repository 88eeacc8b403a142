import contextlib
import shlex

import pytest

from tests import support


@pytest.fixture(scope="session", autouse=True)
def podman_breaker(tmp_path_factory):
    """While this file exists, `podman` fails. Otherwise it is the real one."""
    support.require_isolated()
    folder = tmp_path_factory.mktemp("bin")
    breaker = folder / "broken"
    script = f"[ -e {shlex.quote(str(breaker))} ] && echo 'Error: disk I/O error' >&2 && exit 125"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", support.wrap_podman(folder, script))
        yield breaker


@pytest.fixture
def broken_podman(podman_breaker):
    """A context in which every podman command fails. Open channels keep working."""

    @contextlib.contextmanager
    def broken():
        podman_breaker.touch()
        try:
            yield
        finally:
            podman_breaker.unlink()

    return broken
