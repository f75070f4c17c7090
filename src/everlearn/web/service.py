"""An index over HTTP, with one page to use it from."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles

from everlearn.data.dataset import Dataset
from everlearn.errors import EverlearnError, UnreadableItem
from everlearn.indexing import browsing
from everlearn.indexing.index import Index
from everlearn.web.bodies import Count, Listing, Relabelling, Removal, Upload
from everlearn.web.failures import explain_failures
from everlearn.web.guard import refusal
from everlearn.web.previews import PREVIEWS

LARGEST_UPLOAD = 32 << 20
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src blob: data:; media-src blob:; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
}
Answer = dict[str, Any]


def create_app(index: Index, token: str | None) -> FastAPI:
    """Requests share one open index, and so see what other commands write."""
    app = FastAPI(title="everlearn", docs_url=None, redoc_url=None, openapi_url=None)
    app.middleware("http")(_guard(token))
    explain_failures(app)
    for routes in (_browsing, _querying, _editing, _previewing):
        app.include_router(routes(index), prefix="/api")
    app.mount("/", StaticFiles(packages=[("everlearn.web", "static")], html=True))
    return app


def _browsing(index: Index) -> APIRouter:
    api, layout = APIRouter(), browsing.Map(index.store)

    @api.get("/index")
    def about() -> Answer:
        with index.store.reading() as db:
            summary = vars(browsing.summarise(db))
        name = index.store.folder.name
        return {"name": name, "modality": index.modality, "total": len(index), **summary}

    @api.get("/columns")
    def columns() -> Answer:
        with index.store.reading() as db:
            return {"columns": browsing.metadata_columns(db)}

    @api.post("/items")
    def items(listing: Listing) -> Answer:
        with index.store.reading() as db:
            return vars(browsing.page_of(db, listing.filter, listing.offset, listing.limit))

    @api.post("/ids")
    def ids(listing: Listing) -> Answer:
        with index.store.reading() as db:
            return {"ids": browsing.matching_ids(db, listing.filter)}

    @api.get("/clusters")
    def clusters() -> Answer:
        return {"clusters": index.clusters()}

    @api.get("/map")
    def points() -> Answer:
        return {"points": layout.points()}

    return api


def _querying(index: Index) -> APIRouter:
    api = APIRouter()

    @api.post("/search")
    def search(body: Upload, k: int = 10, like: str | None = None) -> Answer:
        if like is None:
            return {"results": index.search(_query(index, body), k).results}
        _check_held(index, [like])
        return {"results": index.search(like=like, k=k).results}

    @api.post("/classify")
    def classify(body: Upload) -> Answer:
        return {"predictions": index.classify(_query(index, body)).predictions}

    @api.get("/suggestions")
    def suggest(n: Count = 12) -> Answer:
        return {"items": index.suggest(n).items}

    @api.get("/audit")
    def audit() -> Answer:
        return vars(index.audit())

    return api


def _editing(index: Index) -> APIRouter:
    api = APIRouter()

    @api.post("/clusters")
    def cluster(count: int | None = None) -> Answer:
        return {"clusters": index.cluster(count=count).clusters}

    @api.post("/labels")
    def relabel(change: Relabelling) -> Answer:
        if bool(change.ids) == (change.cluster is not None):
            raise EverlearnError("Give either ids or a cluster.")
        return {"count": index.relabel(**change.model_dump()).count}

    @api.post("/undo")
    def undo() -> Answer:
        return {"count": index.undo().count}

    @api.post("/remove")
    def remove(removal: Removal) -> Answer:
        _check_held(index, removal.ids)
        return {"count": index.remove(removal.ids).count}

    return api


def _previewing(index: Index) -> APIRouter:
    api = APIRouter()

    def preview(item: Any) -> Response:
        if item is not None and index.modality in PREVIEWS:
            make, media_type = PREVIEWS[index.modality]
            with suppress(UnreadableItem):
                return Response(make(item), media_type=media_type)
        return JSONResponse({"error": "There is no such picture or clip."}, 404)

    @api.get("/preview")
    def of_item(id: str) -> Response:
        return preview(index.original(id))

    @api.post("/preview")
    def of_upload(body: Upload) -> Response:
        """A browser cannot show a TIFF file, or play every clip."""
        return preview(body)

    return api


def _query(index: Index, body: bytes) -> Dataset:
    """An upload as a dataset of bytes, so that it is never taken for a path."""
    try:
        index.encoder.prepare(body)
    except UnreadableItem as error:
        raise EverlearnError(f"Nothing in the query can be read: {error}.") from None
    return Dataset("the request", ["query"], [None], lambda rows: [body])


def _check_held(index: Index, ids: list[str]) -> None:
    """The index would take a name that is no item's id for a path, perhaps a whole folder's."""
    with index.store.reading() as db:
        held = browsing.page_of(db, browsing.Filter(ids=ids), 0, 1).total
    if held < len(set(ids)):
        raise EverlearnError("An item is no longer in the index, so nothing was done.")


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
