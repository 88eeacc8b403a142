"""The `oci` engine: Podman provides the images, and crun or runc starts each container.

    engine -> bundle -> launch.json <- monitor -> overlay, runtime -> container

The monitor, which the worker forks, is the parent of all this process's containers.
"""
