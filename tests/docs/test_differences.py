"""The list of differences from Docker. tests/vm/test_oracle.py holds it against Docker itself."""

import shutil

from tests import support
from tests.vm.oracle import differences
from tests.vm.oracle.differences import ROOTFUL, ROOTLESS, Difference


def test_the_table_in_the_docs_is_current(tmp_path):
    page = support.ROOT / "docs/limitations.md"
    copy = shutil.copyfile(page, tmp_path / page.name)
    differences.write_table(copy)
    assert page.read_text() == copy.read_text(), f"Run `python -m {differences.__name__} {page}`."


def test_a_difference_that_is_new_or_has_gone_is_reported():
    listed = [
        Difference("a", "", "", [r".* Umask: 0022 -> 0077", r".* Uid: 0 -> 1"]),
        Difference("b", "", "", [r".* Gid: 0 -> 1"], only=(ROOTLESS,)),
    ]
    found = ["x.main Umask: 0022 -> 0077", "x.exec Umask: 0022 -> 00777", "x.main Gid: 0 -> 1"]
    assert differences.audit(ROOTLESS, found, listed) == (found[1:2], [".* Uid: 0 -> 1"])
    assert differences.audit(ROOTFUL, found, listed) == (found[1:], [".* Uid: 0 -> 1"])
