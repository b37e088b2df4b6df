"""Turns errors into responses, which never show the server's paths."""

import re
from pathlib import Path

from fastapi import Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse

from dist_swsp.core.errors import UserError

MAX_MESSAGE = 1000  # characters, since a message may quote the request


def for_client(error: UserError, model: Path) -> str | None:
    """Word the model's message for a client, or return None if it is about the server's own files.

    Names in quotes came from the client or the data, and are left as they are.
    """
    path = rf"(?<!\S){re.escape(str(model))}"
    if re.search(f"{path}/", error.message):
        return None
    message = re.sub(path, lambda found: "the model" if found.start() else "The model", error.message)
    return re.sub(r"""('[^']*'|"[^"]*")|--(\w+)""", lambda found: found[1] or f'"{found[2]}"', message)


def refusal(status: int, message: str) -> JSONResponse:
    """Return an error response with a message of bounded length."""
    if len(message) > MAX_MESSAGE:
        message = f"{message[: MAX_MESSAGE // 2]}...{message[-MAX_MESSAGE // 2 :]}"
    return JSONResponse({"detail": message.encode(errors="replace").decode()}, status)


async def invalid_request(_: Request, error: RequestValidationError) -> JSONResponse:
    """Name the first thing in a request that does not fit the schema."""
    if isinstance(error.body, bytes):
        return refusal(415, "Send JSON, with the header Content-Type: application/json.")
    first = error.errors()[0]
    if first["type"] == "json_invalid":
        return refusal(400, f"The body is not JSON: {first['ctx']['error']}, at character {first['loc'][1]}.")
    place = ".".join(map(str, first["loc"][1:])) or "body"
    return refusal(422, f"{place}: {first['msg'].removeprefix('Value error, ')}.")


async def failure(_: Request, __: Exception) -> JSONResponse:
    """Answer a request on which the server itself failed. The traceback goes to the log."""
    return refusal(500, "The server failed. Its log says why.")
