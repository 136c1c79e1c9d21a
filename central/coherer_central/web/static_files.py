"""Serve the pages' scripts and styles. They hold no data, so they need no login."""

import functools
import hashlib
from importlib.resources import files

from fastapi import APIRouter, HTTPException, Response

from coherer_core.browser.files import content_type, files_in, shared_files

router = APIRouter(include_in_schema=False)


@functools.cache
def _contents() -> dict[str, tuple[bytes, str]]:
    every = shared_files() | files_in(files(__package__) / "static")
    return {path: (file.read_bytes(), content_type(file)) for path, file in sorted(every.items())}


@functools.cache
def folder() -> str:
    """Return the path of the files. It changes with their contents, so browsers may keep them."""
    digest = hashlib.sha256(b"".join(body for body, _ in _contents().values()))
    return f"/static/{digest.hexdigest()[:12]}"


@router.get("/static/{digest}/{name:path}")
async def static_file(digest: str, name: str) -> Response:
    if not (found := _contents().get(f"/{name}")):
        raise HTTPException(404, "there is no such file")
    cache = "max-age=31536000, immutable" if folder().endswith(f"/{digest}") else "no-store"
    return Response(found[0], headers={"content-type": found[1], "cache-control": cache})
