"""The tools. To add one, write a function with `@tool("its.name")` in one of these modules.

The manifest, the checking of arguments, the ledger and the Inspect tools all follow from that.
"""

from . import commands, environments, files, lua, manifest, usage

__all__ = ["commands", "environments", "files", "lua", "manifest", "usage"]
