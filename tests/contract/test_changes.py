"""`changes()` gives the same list on every engine, and nothing inside can alter it."""

import json

import pytest

from dash_sandboxes import SandboxLostError, SyncSandbox
from tests import support
from tests.networks.helpers import output

WORK = """set -e
mkdir -p /new/deep; echo one >/new/deep/file; ln -s /etc /new/link; mkfifo /new/pipe
>'/new/.wh.odd name'; >"$(printf '/new/line\\nand \\377')"
rm /bin/vi; rm /bin/od; mkdir /bin/od; chmod 600 /etc/group; chown 7:8 /var
echo extra >>/etc/passwd; touch /bin/busybox; echo gone >/brief; rm /brief; rm -r /home
"""
WORKED = {
    "added": {"/new", "/new/deep", "/new/deep/file", "/new/link", "/new/pipe"}
    | {"/new/.wh.odd name", "/new/line\nand \udcff"},
    "changed": {"/bin/od", "/etc/group", "/var", "/etc/passwd"},
    "deleted": {"/bin/vi", "/home", "/home/agent"},
}
# The same size and the same times, with other contents.
FORGERY = """set -e
cp -p {0} {0}.new; printf X | dd of={0}.new bs=1 seek=12 conv=notrunc
touch -r {0} {0}.new; mv {0}.new {0}
"""


def by_kind(box):
    changes, found = box.changes(), {}
    assert changes == sorted(changes)
    for change in changes:
        found.setdefault(change.kind, set()).add(change.path)
    return found


def test_it_lists_what_the_agent_did_and_nothing_of_ours(bare):
    with SyncSandbox(bare(user="agent", working_dir="/made/by/us")) as box:
        support.require_own_namespaces(box)
        assert box.changes() == []
        output(box, WORK, user="0")
        assert by_kind(box) == WORKED


@pytest.mark.slow
def test_a_folder_that_is_replaced_or_moved_shows_each_file(bare):
    with SyncSandbox(bare()) as box:
        output(box, "mv /home /away; mkdir /home; echo new >/home/only; echo payload >/.dockerenv")
        assert by_kind(box) == {
            "added": {"/away", "/away/agent", "/home/only", "/.dockerenv"},
            "deleted": {"/home/agent"},
        }


@pytest.mark.slow
def test_it_needs_nothing_in_the_sandbox_and_sees_through_old_times(project):
    with SyncSandbox(project(default={})) as box:
        support.require_own_namespaces(box)
        output(box, FORGERY.format("/etc/group") + "mkdir -m 700 /own; >/own/x; chown -R 9 /own")
        assert by_kind(box) == {"changed": {"/etc/group"}, "added": {"/own", "/own/x"}}
        with pytest.raises(SandboxLostError):
            box.exec("rm /bin/ls; kill -9 $(pidof sleep); exec tail -f /dev/null")
        assert by_kind(box)["deleted"] == {"/bin/ls"}


@pytest.mark.slow
def test_volumes_count_and_the_tasks_other_mounts_do_not(project, tmp_path):
    (tmp_path / "bound").mkdir()
    (tmp_path / "bound" / "file").touch()
    mounts = ["data:/srv/data", "/anonymous", "programs:/bin", f"{tmp_path}/bound:/srv/data/a/b:ro"]
    default = {"volumes": mounts, "tmpfs": ["/scratch"]}
    peer = {"volumes": ["data:/shared", "programs:/bin"]}
    with SyncSandbox(project("volume", ["data", "programs"], default=default, peer=peer)) as box:
        assert box.changes() == []
        output(box, ">/srv/data/one; >/anonymous/two; >/repo/three; >/scratch/four")
        output(box, FORGERY.format("/bin/busybox"))
        expected = {
            "added": {"/srv/data/one", "/anonymous/two", "/repo/three"},
            "changed": {"/bin/busybox"},
        }
        assert by_kind(box) == expected
        assert "/shared/one" in by_kind(box.service("peer"))["added"]
        with box.fork() as child:
            assert by_kind(child) == expected


@pytest.mark.slow
def test_a_fork_is_compared_with_the_tasks_image(bare):
    with SyncSandbox(bare()) as box:
        support.require_own_namespaces(box)
        output(box, "rm /bin/vi; echo one >/first; echo two >/second; rm -r /home; mkdir /home")
        with box.fork() as child:
            output(child, "rm /second; echo three >/third")
            with child.fork() as grandchild:
                assert by_kind(grandchild) == {
                    "added": {"/first", "/third"},
                    "deleted": {"/bin/vi", "/home/agent"},
                }
                ran_on = [each.record().services["default"] for each in (box, grandchild)]
                assert len({(each.image, each.image_digest) for each in ran_on}) == 1


@pytest.mark.slow
def test_a_tree_of_any_depth_or_size_is_no_fault(bare):
    deep = "mkdir /top; for i in $(seq 2100); do mkdir /d; mv /top /d/d; mv /d /top; done"
    with SyncSandbox(bare()) as box:
        output(box, f"{deep}; mkdir /many; cd /many; seq 30000 | xargs touch")
        added = by_kind(box)["added"]
        assert sum(path.startswith("/many/") for path in added) == 30000
        assert max(map(len, added)) == 4096
        assert box.record().services["default"].disk_bytes > 0


@pytest.mark.slow
@pytest.mark.parametrize("keys", [{}, {"read_only": True}, {"user": "4321:4321", "tty": True}])
def test_no_feature_of_a_task_leaves_a_change_of_ours(engine, tmp_path, keys):
    if keys and engine.launcher == "apptainer":
        pytest.skip("it refuses these keys")
    support.podman("load", "--input", support.image_archive(support.DEBIAN))
    (tmp_path / "key").write_text("secret")
    service = {
        "image": support.DEBIAN,
        "command": "sleep 1d",
        "working_dir": "/srv/not/there",
        "secrets": ["key"],
        "configs": [{"source": "note", "target": "/var/run/notes/note"}],
        "volumes": [f"{tmp_path}/key:/opt/new/key:ro", "/var/lib/dpkg", "/var/lock/mine"],
        "extra_hosts": ["other:10.9.8.7"],
        **keys,
    }
    file = {
        "services": {"default": service},
        "secrets": {"key": {"file": "key"}},
        "configs": {"note": {"content": "text"}},
    }
    if keys.get("read_only"):
        del service["working_dir"]
    if keys:  # a read-only root takes none, and with one Podman adds the user to /etc/passwd
        del service["configs"]
    (tmp_path / "compose.yaml").write_text(json.dumps(file))
    config = engine.config_type(file=tmp_path / "compose.yaml", allow_hosts=[], **engine.fields)
    with SyncSandbox(config) as box:
        output(box, "id", user="nobody")
        assert box.changes() == []
        output(box, "rm /var/lib/dpkg/status; >/var/lock/mine/held", user="0")
        assert by_kind(box) == {
            "deleted": {"/var/lib/dpkg/status"},
            "added": {"/run/lock/mine/held"},
        }
