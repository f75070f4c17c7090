"""serve: an index over HTTP."""

import os
import socket

from everlearn.encoders.loading import Model
from everlearn.errors import EverlearnError, require
from everlearn.indexing.index import Index
from everlearn.progress import log
from everlearn.storage import PathLike
from everlearn.web.guard import check_exposure


def serve(index: PathLike, host: str, port: int, token: str | None, model: "Model | None") -> None:
    """Run until interrupted. `token` defaults to EVERLEARN_TOKEN, and is needed off loopback."""
    require("serve", "fastapi", "uvicorn")
    import uvicorn

    from everlearn.web.service import create_app

    token = token or os.environ.get("EVERLEARN_TOKEN") or None
    check_exposure(host, token)
    opened = Index(index, model)
    _ = opened.encoder  # so that the first query does not wait for it
    is_ipv6 = ":" in host
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if is_ipv6 else socket.AF_INET
        )
    except (OSError, OverflowError) as error:
        raise EverlearnError(
            f"Cannot listen on {host}, port {port} ({error}). Choose another --host or --port."
        ) from error
    with listener:
        address = f"http://{f'[{host}]' if is_ipv6 else host}:{listener.getsockname()[1]}/"
        log.info(f"Serving {index} at {address}{'#token=TOKEN' if token else ''} (Ctrl-C stops).")
        config = uvicorn.Config(create_app(opened, token), log_level="warning")
        uvicorn.Server(config).run([listener])
