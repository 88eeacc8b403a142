"""An MCP server that remembers what it has read."""

from pathlib import Path

from mcp.server import MCPServer

server = MCPServer("reader")
remembered = []


@server.tool()
def remember(path: str) -> str:
    """Read a file and remember it."""
    remembered.append(Path(path).read_text())
    return "remembered"


@server.tool()
def recall() -> str:
    """Give all that was remembered."""
    return "".join(remembered)


server.run()
