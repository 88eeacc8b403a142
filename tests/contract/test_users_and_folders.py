"""Who runs a command, and where."""

import pytest

from dash_sandboxes import SyncSandbox, UnknownUserError

WHO_AND_WHERE = "id -un; pwd; stat -c %U ."
IDLE = "sleep 1d"


def seen(box, **options):
    done = box.exec(WHO_AND_WHERE, **options)
    assert done.success, done
    return done.stdout.split()


def test_an_image_that_says_nothing_gives_root_a_workspace(bare):
    with SyncSandbox(bare()) as box:
        assert seen(box) == ["root", "/workspace", "root"]
        assert box.working_dir == "/workspace"
        assert seen(box, user="agent", cwd="/etc") == ["agent", "/etc", "root"]
        assert seen(box, user="0")[0] == "root"
        with pytest.raises(PermissionError):
            box.write_file("/etc/theirs", "", user="agent")
        with pytest.raises(UnknownUserError, match="stranger"):
            box.exec("true", user="stranger")


def test_the_images_user_folder_and_variables_apply(bare):
    with SyncSandbox(bare("agent")) as box:
        assert seen(box) == ["agent", "/usr", "root"]
        assert seen(box, user="root")[0] == "root"
        assert box.exec("echo $FROM_IMAGE").stdout == "yes\n"


@pytest.mark.parametrize("folder", [None, "/new/deep one"])
def test_a_folder_that_we_make_for_an_image_is_its_users(bare, folder):
    with SyncSandbox(bare(user="agent", working_dir=folder)) as box:
        box.write_file("first call", "text")
        assert box.working_dir == (folder or "/workspace")
        assert box.exec("id -un; stat -c %U . 'first call'").stdout.split() == ["agent"] * 3


def test_a_service_starts_at_the_root_as_under_docker(compose):
    with SyncSandbox(compose(command=IDLE)) as box:
        assert seen(box) == ["root", "/", "root"]


def test_a_services_keys_win_and_its_new_folder_is_roots_as_under_docker(compose):
    main = ["sh", "-c", "(id -un; pwd) >/tmp/main; exec sleep 1d"]
    with SyncSandbox(compose(command=main, user="agent", working_dir="/made")) as box:
        assert seen(box) == ["agent", "/made", "root"]
        assert box.read_file("/tmp/main").split() == ["agent", "/made"]


def test_a_service_can_take_root_back_from_its_image(compose):
    with SyncSandbox(compose("agent", command=IDLE, user="root", working_dir="/etc")) as box:
        assert seen(box) == ["root", "/etc", "root"]
