import re

from tests import support

DEMO_IMAGE = "localhost/dash-sandboxes-demo"


def make_demo(log_dir, *arguments, **options):
    # The caller's make must not pass its own flags and variables down.
    env = {"INSPECT_LOG_DIR": log_dir, "MAKEFLAGS": ""}
    return support.run("make", "-C", support.ROOT, "demo", *arguments, env=env, **options)


def test_it_makes_its_image_and_prints_the_accuracy(private_network, tmp_path, no_leftovers):
    done = make_demo(tmp_path)

    support.podman("rmi", DEMO_IMAGE)
    assert "accuracy 1.000 over 4 samples" in done.stdout


def test_it_fails_when_the_named_image_cannot_be_had(private_network, tmp_path, no_leftovers):
    done = make_demo(tmp_path, "IMAGE=localhost/no-such-image", check=False)

    assert done.returncode != 0
    assert "localhost/no-such-image" in done.stdout + done.stderr
    assert not re.search(r"accuracy:? +\d", done.stdout)
