"""A tool core as an MCP server on stdin and stdout."""

import importlib.metadata
import json
import signal

import anyio
from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext
from mcp.server.stdio import stdio_server

from .._errors import SandboxError
from .._runtime.logs import logger
from .._runtime.redact import printable_lines
from ._registry import TOOLS
from ._tool_core import SandboxToolCore

# Outside the range that JSON-RPC reserves. Inspect shows an error inside that range to the model,
# and scores the sample.
HOST_FAILURE = -31000
_STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


async def serve(core: SandboxToolCore) -> None:
    """Until the client closes the stream or a signal comes. Either way the core is closed."""
    server = _server(core)
    heeded = [each for each in _STOPS if signal.getsignal(each) != signal.SIG_IGN]  # nohup
    # Open to the end, since a client that has closed the stream soon sends SIGTERM as well.
    with anyio.open_signal_receiver(*heeded) as signals:
        async with stdio_server() as (reading, writing):
            received: list[int] = []

            async def stop_on_signal(serving: anyio.CancelScope) -> None:
                received.append(await anext(signals))
                serving.cancel()

            async with core, anyio.create_task_group() as tasks:
                tasks.start_soon(stop_on_signal, tasks.cancel_scope)
                await server.run(reading, writing, server.create_initialization_options())
                tasks.cancel_scope.cancel()
            # The transport would wait for its thread, which reads stdin and cannot be woken.
            for number in received:
                signal.signal(number, signal.SIG_DFL)
                signal.raise_signal(number)


def _server(core: SandboxToolCore) -> Server[object]:
    tools = {each.model_name: each for _, each in sorted(TOOLS.items())}
    listed = [
        types.Tool(name=name, description=each.description, input_schema=each.input_schema())
        for name, each in tools.items()
    ]

    async def list_tools(context: ServerRequestContext[object], _: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=listed)

    async def call_tool(
        context: ServerRequestContext[object], request: types.CallToolRequestParams
    ) -> types.CallToolResult:
        # An unknown name goes to the core too, which refuses and records it.
        name = tools[request.name].name if request.name in tools else request.name
        try:
            reply = await core.call_async(name, request.arguments)
        except SandboxError as error:
            logger.error("%s", printable_lines(str(error)))
            raise MCPError(HOST_FAILURE, str(error), {"error": "host_failure"}) from error
        text = types.TextContent(type="text", text=json.dumps(reply, ensure_ascii=False))
        return types.CallToolResult(content=[text], is_error=not reply["ok"])

    version = importlib.metadata.version("dash-sandboxes")
    return Server(
        "dash-sandboxes", version=version, on_list_tools=list_tools, on_call_tool=call_tool
    )
