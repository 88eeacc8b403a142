"""Tools for an agent that are checked by a policy, run in containers and written to a ledger.

`dash_sandboxes.tools.inspect` offers them to Inspect tasks.
"""

from ._builtin.lua import CONTAINERFILE
from ._ledger import LedgerError
from ._policy import SandboxToolPolicy
from ._report import build_sandbox_tool_core_eval, build_sdk_inventory
from ._tool_core import SandboxToolCore
from ._verify import LedgerSummary, read_ledger, verify_ledger

__all__ = [
    "CONTAINERFILE",
    "LedgerError",
    "LedgerSummary",
    "SandboxToolCore",
    "SandboxToolPolicy",
    "build_sandbox_tool_core_eval",
    "build_sdk_inventory",
    "read_ledger",
    "verify_ledger",
]
