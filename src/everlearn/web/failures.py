"""Answer every failure with an `error` in words that suit someone at the page."""

import re

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse

from everlearn.errors import EverlearnError

OF_THE_COMMAND_LINE = re.compile(r"'everlearn \w|\s--[a-z]|\bmodel=")


def explain_failures(app: FastAPI) -> None:
    @app.exception_handler(EverlearnError)
    def refused(request: Request, error: EverlearnError) -> Response:
        cause, *remedies = re.split(r"(?<=\.) (?=[A-Z'])", str(error))
        usable = [remedy for remedy in remedies if not OF_THE_COMMAND_LINE.search(remedy)]
        return JSONResponse({"error": " ".join([cause, *usable])}, 400)

    @app.exception_handler(RequestValidationError)
    def malformed(request: Request, error: RequestValidationError) -> Response:
        detail = [{key: fault[key] for key in ("type", "loc", "msg")} for fault in error.errors()]
        place, reason = detail[0]["loc"], detail[0]["msg"]
        name = next((part for part in place[:0:-1] if isinstance(part, str)), "request")
        message = f"The {name} cannot be used. {reason}."
        return JSONResponse({"error": message, "detail": detail}, 422)
