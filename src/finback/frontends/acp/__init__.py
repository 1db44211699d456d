"""`finback acp`: serve an editor over the Agent Client Protocol, on stdin and stdout.

server    the protocol's methods
tab       one session: its prompts, commands and questions
given     what the editor sends, in the engine's terms
view      the engine's events, in the editor's terms
choices   the pickers for mode, model and effort
editor    the way out, in order and masked
"""

from __future__ import annotations

from argparse import Namespace


def main(options: Namespace) -> int:
    import asyncio

    from pydantic import BaseModel

    # The SDK defines hundreds of models and we use a few, so build each at its first use.
    BaseModel.model_config["defer_build"] = True
    from finback.frontends.acp.server import serve

    return asyncio.run(serve(options))
