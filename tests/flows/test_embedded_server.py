import asyncio

import httpx
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

from quadrat_flows.embedded_server import retry_locked_requests


def test_conflicting_requests_all_commit_once_with_few_retries():
    committed_bodies, attempts = [], []

    async def commit(request):
        """Fail as SQLite does if another transaction commits between this one's read and its write."""
        snapshot, body = len(committed_bodies), await request.body()
        attempts.append(body)
        await asyncio.sleep(0)
        if len(committed_bodies) != snapshot:
            raise BlockingIOError
        committed_bodies.append(body)
        return Response(body, 201)

    handlers = {Exception: lambda request, error: Response(status_code=503)}
    app = retry_locked_requests(Starlette(routes=[Route("/", commit, methods=["POST"])], exception_handlers=handlers))

    async def post_concurrently(bodies):
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://127.0.0.1") as client:
            return await asyncio.gather(*(client.post("/", content=body) for body in bodies))

    bodies = [str(index).encode() for index in range(20)]
    responses = asyncio.run(post_concurrently(bodies))
    assert [(response.status_code, response.content) for response in responses] == [(201, body) for body in bodies]
    assert sorted(committed_bodies) == sorted(bodies)
    assert len(bodies) < len(attempts) <= 2 * len(bodies)
