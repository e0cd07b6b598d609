"""A model behind HTTP. It answers one request at a time, and the others wait their turn."""

import asyncio
import io
import json
import socket
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.routing import Route

from fbcc.basics.errors import BadInput
from fbcc.model.model import Model
from fbcc.model.prediction import answers, predict_given
from fbcc.shipping import received

MOST_IMAGES = 256
"""In one request, so that none keeps the others waiting for long."""


def application(model: Model, most_bytes: int) -> Starlette:
    """The routes `/predict` and `/health`. A request may have at most `most_bytes`."""
    model_in_use = asyncio.Lock()  # One pass already uses every core, and several would multiply the memory.
    served = {"images": 0, "batches": 0}

    async def predict(request: Request) -> JSONResponse:
        body = await _read_body(request, most_bytes)
        entries = await _parse_entries(request, body)
        if not 0 < len(entries) <= MOST_IMAGES:
            raise HTTPException(413 if len(entries) else 400, f"send 1 to {MOST_IMAGES} images, not {len(entries)}")
        images = await run_in_threadpool(_decode, entries, model)
        async with model_in_use:
            predictions = await run_in_threadpool(predict_given, model, images)
        served["images"] += len(images)
        served["batches"] += 1
        return JSONResponse({"predictions": list(answers(model, predictions))})

    async def health(request: Request) -> JSONResponse:
        return JSONResponse({"status": "ok", "clusters": len(model.table.clusters), **served})

    async def refuse(request: Request, error: Exception) -> JSONResponse:
        if isinstance(error, HTTPException):
            return JSONResponse({"error": error.detail}, error.status_code)
        return JSONResponse({"error": str(error)}, 400)

    routes = [Route("/predict", predict, methods=["POST"]), Route("/health", health)]
    refusals = dict.fromkeys([HTTPException, BadInput, ClientDisconnect], refuse)
    return Starlette(routes=routes, exception_handlers=refusals)


def serve(model: Model, host: str, port: int, most_bytes: int, announce: Callable[[str], None]) -> None:
    """Answer requests until the process is stopped. `announce` is given the URL once the port is open."""
    is_ipv6 = ":" in host
    family = socket.AF_INET6 if is_ipv6 else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise BadInput(f"cannot listen on {host}, port {port}: {error.strerror}. Choose another --port") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Or each answer waits 40 ms for an acknowledgement.
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    app = application(model.move_to(device), most_bytes)
    address = f"[{host}]" if is_ipv6 else host
    announce(f"http://{address}:{listener.getsockname()[1]}")
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])


async def _read_body(request: Request, most_bytes: int) -> bytes:
    """The request's body. An oversized one is still read to its end, or the client would never see the refusal."""
    chunks = []
    size = 0
    async for chunk in request.stream():
        size += len(chunk)
        if size <= most_bytes:
            chunks.append(chunk)
    if size > most_bytes:
        raise HTTPException(413, f"the request has {size:,} bytes, and the limit is {most_bytes:,}")
    return b"".join(chunks)


async def _parse_entries(request: Request, body: bytes) -> Any:
    """The arrays or image files in a body, by its content type."""

    async def replay_body() -> dict[str, Any]:
        return {"type": "http.request", "body": body}

    kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    try:
        if kind == "multipart/form-data":
            async with Request(request.scope, replay_body).form() as form:
                return [await part.read() for _, part in form.multi_items() if not isinstance(part, str)]
        if kind == "application/x-npy":
            return list(np.lib.format.read_array(io.BytesIO(body), allow_pickle=False))
        if kind == "application/json":
            document = json.loads(body)
            if isinstance(document, dict) and isinstance(document.get("inputs"), list):
                return document["inputs"]
            raise ValueError('it must be {"inputs": [...]}, with arrays or with image files in base64')
    except (ValueError, TypeError, EOFError, MemoryError, RecursionError) as error:
        raise BadInput(f"cannot read the request as {kind}: {error}") from error
    return [body] if body else []


def _decode(entries: list[Any], model: Model) -> list[np.ndarray]:
    images = []
    for number, entry in enumerate(entries):
        try:
            images.append(received.pixels(entry, model.shape))
        except BadInput as error:
            raise BadInput(f"image {number}: {error}") from error
    return images
