"""An index over HTTP, with one page to use it from."""

import io
from collections.abc import Awaitable, Callable
from threading import Lock
from typing import Annotated, Any

from fastapi import Depends, FastAPI, Request, Response
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel, Field
from torch import Tensor

from everlearn.data.dataset import Reader
from everlearn.data.images import decode_image
from everlearn.encoders.encoder import Encoder
from everlearn.errors import EverlearnError, UnreadableItem
from everlearn.indexing.clusters import describe_clusters, fit_clusters, has_clusters
from everlearn.indexing.editing import relabel_items
from everlearn.indexing.folder import Index, State
from everlearn.indexing.items import TO_FIND_AGAIN, Originals
from everlearn.indexing.searching import Searcher
from everlearn.indexing.store import among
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


async def _body(request: Request) -> bytes:
    return await request.body()


def create_app(
    index: Index,
    encoder_of: Callable[[State], Encoder],
    searcher_of: Callable[[State], Searcher],
    token: str | None,
) -> FastAPI:
    """Each request looks at the index anew, so it sees what other commands have written."""
    app = FastAPI(title="everlearn", docs_url=None, redoc_url=None, openapi_url=None)
    one_at_a_time, originals = Lock(), Originals("image")  # an encoder's hooks are not thread-safe
    app.middleware("http")(_guard(token))

    @app.exception_handler(EverlearnError)
    def explain(request: Request, error: EverlearnError) -> Response:
        return JSONResponse({"error": str(error)}, 400)

    def embedded(state: State, body: bytes) -> Tensor:
        encoder = encoder_of(state)
        item = body.decode(errors="replace") if encoder.modality == "text" else body
        try:
            return encoder.embed([encoder.prepare(item)]).cpu()
        except UnreadableItem as error:
            raise EverlearnError(f"The query cannot be read: {error}.") from None

    @app.get("/api/index")
    def about() -> dict[str, Any]:
        state = index.current
        return {
            "name": index.folder.name,
            "modality": state.space.modality,
            "total": len(state.store),
        }

    @app.post("/api/search")
    def search(body: Annotated[bytes, Depends(_body)], k: int = 10) -> dict[str, Any]:
        with one_at_a_time:
            state = index.current
            return {"results": searcher_of(state).nearest(embedded(state, body), k)[0]}

    @app.post("/api/classify")
    def classify(body: Annotated[bytes, Depends(_body)]) -> dict[str, Any]:
        with one_at_a_time:
            state = index.current
            return {"predictions": searcher_of(state).classify(["query"], embedded(state, body))}

    @app.get("/api/clusters")
    def clusters() -> dict[str, Any]:
        store = index.current.store
        return {"clusters": describe_clusters(store) if has_clusters(store) else []}

    @app.post("/api/clusters")
    def cluster(count: int | None = None) -> dict[str, Any]:
        with index.writing() as state:
            fit_clusters(state.store, count)
        return clusters()

    @app.post("/api/labels")
    def relabel(change: Relabelling) -> dict[str, Any]:
        return {"count": relabel_items(index, change.label, change.ids, change.cluster)}

    @app.get("/api/preview")
    def preview(id: str) -> Response:
        """Only an indexed image, and drawn anew, so no file is ever sent as it is."""
        state = index.current
        held = state.store.read(TO_FIND_AGAIN, among([id])).to_pylist()
        if state.space.modality == "image":
            for _, picture in Reader(originals.of(held), _thumbnail, may_be_empty=True):
                return Response(picture, media_type="image/jpeg")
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
