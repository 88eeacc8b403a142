from pathlib import Path

import pytest

from dash_sandboxes import SyncSandbox
from tests import support
from tests.support import require_own_namespaces

HUNG_UP, REFUSED, KILLED = "0", "2", "-9"


@pytest.mark.fuzz
def test_damaged_frames_never_trip_the_sanitizers(sanitized_guest, debian_image):
    with SyncSandbox(debian_image) as box:
        require_own_namespaces(box)
        box.upload(sanitized_guest / "guest", "/sanitized")
        box.upload(Path(__file__).with_name("fuzz_guest.py"), "/fuzz.py")
        rounds = support.fuzz_rounds(60)
        done = box.exec(["python3", "/fuzz.py", str(support.FUZZ_SEED), str(rounds), "/sanitized"])
        assert box.exec("cat /tmp/sanitizer.*").stdout == ""
        assert done.success, done.stderr
        assert {HUNG_UP, REFUSED} <= set(done.stdout.split()) <= {HUNG_UP, REFUSED, KILLED}
