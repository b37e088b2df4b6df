"""Builds the web application that answers a model's questions."""

import asyncio
import base64
import hashlib
import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files
from typing import TYPE_CHECKING, Any

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.responses import HTMLResponse, Response
from pydantic_core import to_json

from dist_swsp.core.answers import Answer
from dist_swsp.core.errors import UserError
from dist_swsp.server import errors, questions, schema

if TYPE_CHECKING:
    from dist_swsp import Model

PAGE = files("dist_swsp.server").joinpath("page.html").read_text(encoding="utf-8")


def create_app(model: Model, hosts: Sequence[str] | None = None) -> FastAPI:
    """Return an application that serves `model`. If `hosts` are given, it refuses any other Host header."""
    app = FastAPI(
        title="dist-swsp",
        summary="Predictions, scores and neighbours from one trained model.",
        version="1",
        docs_url=None,  # these two pages load scripts from other hosts
        redoc_url=None,
        max_body_size=schema.MAX_BODY,
        exception_handlers={RequestValidationError: errors.invalid_request, Exception: errors.failure},
        responses={"4XX": {"model": schema.Refusal, "description": "The request has a mistake."}},
        generate_unique_id_function=lambda route: route.name,
    )
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=hosts, www_redirect=False)
    worker = ThreadPoolExecutor(1, "model")  # a model is not thread-safe, so requests take turns on this thread

    async def respond[R](question: Callable[[Model, R], Any], request: R) -> Response:
        return await asyncio.wrap_future(worker.submit(_response, question, model, request))

    @app.post("/predict", response_model=Answer)
    async def predict(request: schema.PredictRequest) -> Response:
        """Give the best answers to one query. A name that is not in the data is an error."""
        return await respond(questions.predict, request)

    @app.post("/predict/batch", response_model=schema.Answers)
    async def predict_batch(request: schema.BatchRequest) -> Response:
        """Answer several queries, in order. A name that is not in the data is listed in its answer as `unknown`."""
        return await respond(questions.predict_batch, request)

    @app.post("/score", response_model=schema.Scores)
    async def score(request: schema.ScoreRequest) -> Response:
        """Score each record's last name as an answer to the rest."""
        return await respond(questions.score, request)

    @app.post("/neighbors", include_in_schema=False)
    @app.post("/neighbours", response_model=schema.Neighbours)
    async def neighbours(request: schema.NeighboursRequest) -> Response:
        """Give the names that are nearest to one name in the model's geometry."""
        return await respond(questions.neighbours, request)

    @app.get("/health")
    async def health() -> schema.Health:
        """Say that the server is up. This does not wait for the queries that are being answered."""
        return {"status": "ok", "task": model.settings.task}

    @app.get("/", include_in_schema=False)
    async def page() -> Response:
        return HTMLResponse(PAGE, headers={"Content-Security-Policy": _content_policy(PAGE)})

    return app


def _response[R](question: Callable[[Model, R], Any], model: Model, request: R) -> Response:
    """Ask the model. Its answer is not checked against the schema, so that every key reaches the client."""
    try:
        return Response(to_json(question(model, request), inf_nan_mode="null"), media_type="application/json")
    except UserError as error:
        if message := errors.for_client(error, model.path):
            return errors.refusal(400, message)
        raise


def _content_policy(page: str) -> str:
    """Return a policy under which a browser runs only the page's own script and style, and calls only this server."""
    rules = ["default-src 'none'", "connect-src 'self'", "img-src data:", "frame-ancestors 'none'"]
    for tag, source in re.findall(r"<(script|style)>(.*?)</\1>", page, re.DOTALL):
        rules.append(f"{tag}-src 'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'")
    return "; ".join(rules)
