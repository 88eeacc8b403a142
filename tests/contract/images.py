"""The test image with other settings. Its layer stays as it is, so no engine has to build."""

import hashlib
import io
import json
import tarfile

from tests import support


def recorder(name):
    """A main process that writes down who it is and how many arguments it got."""
    return ["sh", "-c", f'echo {name} "$#" >/tmp/draft; mv /tmp/draft /tmp/ran; exec sleep 1d', "-"]


SETTINGS = {
    "plain": {"Entrypoint": None, "Cmd": None, "User": "", "WorkingDir": ""},
    "entrypoint": {"Entrypoint": recorder("image-entrypoint"), "Cmd": recorder("image-command")},
    "agent": {"User": "agent", "WorkingDir": "/usr", "Env": ["PATH=/bin", "FROM_IMAGE=yes"]},
}


def write_archive(name, path):
    with (
        tarfile.open(support.image_archive(support.BUSYBOX)) as old,
        tarfile.open(path, "w") as new,
    ):

        def add(member, data):
            info = tarfile.TarInfo(member)
            info.size = len(data)
            new.addfile(info, io.BytesIO(data))

        (manifest,) = json.load(old.extractfile("manifest.json"))
        image = json.load(old.extractfile(manifest["Config"]))
        image["config"] |= SETTINGS[name]
        config = json.dumps(image).encode()
        manifest["Config"] = f"{hashlib.sha256(config).hexdigest()}.json"
        manifest["RepoTags"] = [f"localhost/dash-contract-{name}:latest"]
        for layer in manifest["Layers"]:
            add(layer, old.extractfile(layer).read())
        add(manifest["Config"], config)
        add("manifest.json", json.dumps([manifest]).encode())
    return path
