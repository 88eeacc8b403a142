"""The Podman engine. Only `client` runs Podman or reads what it says."""
