"""The process of the embedded Prefect server: `python -m quadrat_flows.embedded_server PORT`."""

import asyncio
import sys
from http import HTTPStatus

import uvicorn
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from quadrat_flows.processes import exit_with_parent

MAX_RETRIES = 50


def retry_locked_requests(app: ASGIApp) -> ASGIApp:
    """Wrap `app` so that it repeats a request that it answers with 503.

    SQLite fails a transaction that reads and then writes, without waiting, if another one wrote in between. Prefect
    rolls it back and answers 503. Its Python client then retries, but the UI's forms do not.
    """
    retry_lock = asyncio.Lock()

    async def handle_request(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["method"] == "GET":
            return await app(scope, receive, send)
        request_messages = [await receive()]
        while request_messages[-1].get("more_body"):
            request_messages.append(await receive())
        response_messages = await _call_app(app, scope, request_messages, receive)
        for _ in range(MAX_RETRIES):
            if response_messages[0]["status"] != HTTPStatus.SERVICE_UNAVAILABLE:
                break
            # Concurrent retries would fail each other.
            async with retry_lock:
                response_messages = await _call_app(app, scope, request_messages, receive)
        for message in response_messages:
            await send(message)
        return None

    return handle_request


async def _call_app(app: ASGIApp, scope: Scope, request_messages: list[Message], receive: Receive) -> list[Message]:
    """Replay `request_messages` to `app`, and return the messages of its response."""
    unread_messages = list(request_messages)
    response_messages: list[Message] = []

    async def replay_message() -> Message:
        return unread_messages.pop(0) if unread_messages else await receive()

    async def collect_message(message: Message) -> None:
        response_messages.append(message)

    try:
        await app(dict(scope), replay_message, collect_message)
    except Exception:
        # Starlette raises an error again after its handler has answered.
        if not response_messages or response_messages[0]["status"] != HTTPStatus.SERVICE_UNAVAILABLE:
            raise
    return response_messages


if __name__ == "__main__":
    exit_with_parent()
    from prefect.server.api.server import create_app

    uvicorn.run(
        retry_locked_requests(create_app(final=True)), host="127.0.0.1", port=int(sys.argv[1]), access_log=False
    )
