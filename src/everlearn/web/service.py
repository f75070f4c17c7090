"""An index over HTTP, with one page to use it from."""

import io
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Annotated, Any

from fastapi import Depends, FastAPI, Request, Response
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel, Field

from everlearn.data.dataset import Dataset
from everlearn.data.images import decode_image
from everlearn.errors import EverlearnError, UnreadableItem
from everlearn.indexing.index import Index
from everlearn.web.guard import refusal

LARGEST_UPLOAD = 32 << 20
PREVIEW_SIDE = 256
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src blob: data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}


class Relabelling(BaseModel):
    label: Annotated[str, Field(max_length=1000)] | None
    ids: list[str] = []
    cluster: int | None = None
    grouping: int | None = None
    """That of the cluster as it was shown."""


async def _body(request: Request) -> bytes:
    return await request.body()


def _query(body: bytes) -> Dataset:
    """As bytes, so that no upload is ever taken for a path."""
    return Dataset("the request", ["query"], [None], lambda rows: [body])


def create_app(index: Index, token: str | None) -> FastAPI:
    """Requests share one open index, and so see what other commands write."""
    app = FastAPI(title="everlearn", docs_url=None, redoc_url=None, openapi_url=None)
    app.middleware("http")(_guard(token))

    @app.exception_handler(EverlearnError)
    def explain(request: Request, error: EverlearnError) -> Response:
        return JSONResponse({"error": str(error)}, 400)

    @app.get("/api/index")
    def about() -> dict[str, Any]:
        return {"name": index.store.folder.name, "modality": index.modality, "total": len(index)}

    @app.post("/api/search")
    def search(body: Annotated[bytes, Depends(_body)], k: int = 10) -> dict[str, Any]:
        return {"results": index.search(_query(body), k).results}

    @app.post("/api/classify")
    def classify(body: Annotated[bytes, Depends(_body)]) -> dict[str, Any]:
        return {"predictions": index.classify(_query(body)).predictions}

    @app.get("/api/clusters")
    def clusters() -> dict[str, Any]:
        return {"clusters": index.clusters()}

    @app.post("/api/clusters")
    def cluster(count: int | None = None) -> dict[str, Any]:
        return {"clusters": index.cluster(count=count).clusters}

    @app.post("/api/labels")
    def relabel(change: Relabelling) -> dict[str, Any]:
        return {"count": index.relabel(**change.model_dump()).count}

    @app.post("/api/undo")
    def undo() -> dict[str, Any]:
        return {"count": index.undo().count}

    @app.get("/api/preview")
    def preview(id: str) -> Response:
        """Only an indexed image, and drawn anew, so no file is ever sent as it is."""
        if index.modality == "image" and (original := index.original(id)) is not None:
            with suppress(UnreadableItem):
                return Response(_thumbnail(original), media_type="image/jpeg")
        return JSONResponse({"error": "The index has no picture with that id."}, 404)

    app.mount("/", StaticFiles(packages=[("everlearn.web", "static")], html=True))
    return app


def _guard(token: str | None) -> Any:
    async def guard(request: Request, serve: Callable[[Request], Awaitable[Response]]) -> Response:
        headers = request.headers
        refused = refusal(headers, request.scope["path"], token)
        if not refused and "transfer-encoding" in headers:
            refused = 411, "Send the upload with a Content-Length."
        if not refused and int(headers.get("content-length", 0)) > LARGEST_UPLOAD:
            refused = 413, f"An upload may be at most {LARGEST_UPLOAD >> 20} MiB."
        response = (
            JSONResponse({"error": refused[1]}, refused[0]) if refused else await serve(request)
        )
        response.headers.update(HEADERS)
        return response

    return guard


def _thumbnail(item: Any) -> bytes:
    image, file = decode_image(item, PREVIEW_SIDE), io.BytesIO()
    image.thumbnail((PREVIEW_SIDE, PREVIEW_SIDE))
    image.save(file, "JPEG", quality=85, comment=b"")
    return file.getvalue()
