"""A small MCP server on the SDK: on stdio, or with the arguments `http PORT` or `sse PORT`."""

import os
import subprocess
import sys
import time

from mcp.server.mcpserver import Context, MCPServer

server = MCPServer("sample", log_level="ERROR")


@server.tool()
def add(a: int, b: int = 1) -> int:
    """Add two numbers."""
    return a + b


@server.tool()
def era(context: Context) -> str:
    return context.request_context.protocol_version


@server.tool()
def variable(name: str) -> str:
    return os.environ.get(name, "unset")


@server.tool()
def header(context: Context) -> str:
    return context.request_context.request.headers["authorization"]


@server.tool()
def family() -> str:
    """Start a child, and give both process ids."""
    return f"{os.getpid()} {subprocess.Popen(['sleep', '600'], start_new_session=True).pid}"


@server.tool()
def crash() -> str:
    print("out of cheese", file=sys.stderr, flush=True)
    os._exit(7)


@server.tool()
def hang() -> None:
    time.sleep(600)


@server.tool()
async def grow(context: Context) -> None:
    """Gain a tool, and say so."""
    server.add_tool(lambda: "new", name="grown")
    await context.notify_tools_changed()


server.add_tool(lambda: "dot", name="a.b")
server.add_tool(lambda: "underscore", name="a_b")

if __name__ == "__main__":
    match sys.argv[1:]:
        case ["http", port]:
            server.run("streamable-http", host="127.0.0.1", port=int(port))
        case ["sse", port]:
            server.run("sse", host="127.0.0.1", port=int(port))
        case _:
            print("A banner, where only JSON belongs", flush=True)
            server.run()
