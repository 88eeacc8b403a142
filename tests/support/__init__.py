"""What tests of every part share."""

from tests.support.engine import (
    BUSYBOX,
    DEBIAN,
    SCRATCH,
    apptainer_leftovers,
    baseline_env,
    image_archive,
    leftovers,
    oci_leftovers,
    podman,
    storage_conf,
    wrap_podman,
)
from tests.support.evals import eval_command, read_log, run_eval, run_inspect
from tests.support.fuzz import FUZZ_SEED, fuzz_rounds
from tests.support.host import (
    ROOT,
    SHOW_NAMESPACES,
    conda_tool,
    dev_cache,
    peer_python,
    require_isolated,
    require_not_our_namespaces,
    require_own_namespaces,
    run,
    wait_until,
)
from tests.support.model import call, scripted_model, tool_messages
from tests.support.unprivileged import UnprivilegedUser

__all__ = [
    "BUSYBOX",
    "DEBIAN",
    "FUZZ_SEED",
    "ROOT",
    "SCRATCH",
    "SHOW_NAMESPACES",
    "UnprivilegedUser",
    "apptainer_leftovers",
    "baseline_env",
    "call",
    "conda_tool",
    "dev_cache",
    "eval_command",
    "fuzz_rounds",
    "image_archive",
    "leftovers",
    "oci_leftovers",
    "peer_python",
    "podman",
    "read_log",
    "require_isolated",
    "require_not_our_namespaces",
    "require_own_namespaces",
    "run",
    "run_eval",
    "run_inspect",
    "scripted_model",
    "storage_conf",
    "tool_messages",
    "wait_until",
    "wrap_podman",
]
