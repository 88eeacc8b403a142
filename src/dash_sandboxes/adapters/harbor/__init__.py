"""A Podman environment for Harbor.

harbor run --env dash_sandboxes.adapters.harbor:PodmanEnvironment ...
"""

from .._extras import needs_extra

with needs_extra("harbor", note=" (Harbor needs Python 3.12)"):
    import harbor.environments.base  # noqa: F401

from ._environment import PodmanEnvironment

__all__ = ["PodmanEnvironment"]
