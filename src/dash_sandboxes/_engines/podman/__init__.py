"""The Podman engine. Only `client` runs Podman or matches its messages."""
