"""Both ends of Stella's bridge protocol.

The client is a `Session` with no engine, since a harness owns the container: `session` over
`commands` and `files`, over `shell`, over `client`. The server is `server` over `operations`.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from ..._engines import Capabilities
from .._protocol.binding import binding_folder, binding_path, fill_user_id
from .session import BridgeSession

if TYPE_CHECKING:
    from ..._model.configs import BridgeConfig

CAPABILITIES = Capabilities()


async def open_session(
    config: BridgeConfig, metadata: Mapping[str, object] | None = None
) -> BridgeSession:
    """A session whose server has answered. It holds the binding until it is closed."""
    folder = binding_folder(config.binding_dir)
    user_id = fill_user_id(config.user_id, metadata or {})
    return await BridgeSession.open(binding_path(folder, user_id))
