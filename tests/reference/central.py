"""Ask an empty central to describe itself."""

import asyncio
import functools
import tempfile
from pathlib import Path

import httpx

from coherer_central.fleet.access import issue_token
from coherer_central.ingest.rows import Retention
from coherer_central.storage.database import Database
from coherer_central.web.app import make_app


async def _ask(database: Database) -> tuple[dict, str]:
    async with httpx.AsyncClient(
        transport=httpx.ASGITransport(make_app(database, Retention())),
        base_url="http://localhost",
        headers={"Authorization": f"Bearer {issue_token(database, 'reader', for_node=False)}"},
    ) as client:
        openapi, metrics = await client.get("/openapi.json"), await client.get("/metrics")
    return openapi.raise_for_status().json(), metrics.raise_for_status().text


@functools.cache
def descriptions() -> tuple[dict, str]:
    """Return central's OpenAPI description, and the text of its metrics."""
    with tempfile.TemporaryDirectory() as folder:
        database = Database(Path(folder) / "central.db")
        try:
            return asyncio.run(_ask(database))
        finally:
            database.engine.dispose()
