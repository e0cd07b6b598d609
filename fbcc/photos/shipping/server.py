"""A model behind HTTP. It answers one request at a time, and the others wait their turn."""

import asyncio
import io
import ipaddress
import json
import logging
import socket
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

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
from fbcc.data import request_inputs
from fbcc.data.entries import ensure_batch
from fbcc.model import folder as model_folder
from fbcc.model.model import Model
from fbcc.model.prediction import predict_arrays, to_answers

log = logging.getLogger(__name__)

MAX_IMAGES_PER_REQUEST = 256
"""The limit that stops one request from keeping the others waiting for long."""


class ReloadingModel:
    """The model in a folder, which is read again whenever it has changed."""

    def __init__(self, folder: Path):
        self.folder = folder
        self.lock = threading.Lock()
        self.stamp = self._read_stamp()
        self.model = self._load()

    def get_latest(self) -> Model:
        with self.lock:
            stamp = self._read_stamp()
            if stamp != self.stamp:
                try:
                    self.model = self._load()
                except BadInput as error:
                    log.warning("%s", error)
                    raise HTTPException(503, "the model has changed, and cannot be read now") from error
                self.stamp = stamp
            return self.model

    def _read_stamp(self) -> tuple[float, int] | None:
        try:
            status = (self.folder / model_folder.INDEX).stat()
        except FileNotFoundError:
            return None
        return status.st_mtime, status.st_size

    def _load(self) -> Model:
        return model_folder.load(self.folder).move_to(torch.device("cuda" if torch.cuda.is_available() else "cpu"))


def build_app(reloading: ReloadingModel, max_bytes: int, *, on_loopback: bool) -> Starlette:
    """Build the app with the routes `/predict` and `/health`. A request may have at most `max_bytes`."""
    prediction_lock = asyncio.Lock()  # One pass already uses every core, and several would multiply the memory.
    served = {"images": 0, "batches": 0}

    async def predict(request: Request) -> JSONResponse:
        _require_same_origin(request, on_loopback=on_loopback)
        body = await _read_body(request, max_bytes)
        entries = ensure_batch(await _parse_entries(request, body))
        if not 0 < len(entries) <= MAX_IMAGES_PER_REQUEST:
            status = 413 if len(entries) else 400
            raise HTTPException(status, f"send 1 to {MAX_IMAGES_PER_REQUEST} images, not {len(entries)}")
        model = await run_in_threadpool(reloading.get_latest)
        images = await run_in_threadpool(_decode_entries, entries, model)
        async with prediction_lock:
            predictions = await run_in_threadpool(predict_arrays, model, images)
        served["images"] += len(images)
        served["batches"] += 1
        return JSONResponse({"predictions": list(to_answers(model, predictions))})

    async def health(request: Request) -> JSONResponse:
        _require_same_origin(request, on_loopback=on_loopback)
        model = await run_in_threadpool(reloading.get_latest)
        return JSONResponse({"status": "ok", "clusters": len(model.table.clusters), **served})

    async def render_error(request: Request, error: Exception) -> JSONResponse:
        if isinstance(error, HTTPException):
            return JSONResponse({"error": error.detail}, error.status_code)
        return JSONResponse({"error": str(error)}, 400)

    routes = [Route("/predict", predict, methods=["POST"]), Route("/health", health)]
    handlers = dict.fromkeys([HTTPException, BadInput, ClientDisconnect], render_error)
    return Starlette(routes=routes, exception_handlers=handlers)


def serve(folder: Path, host: str, port: int, max_bytes: int, announce: Callable[[str], None]) -> None:
    """Answer requests until the process is stopped. `announce` is given the URL once the port is open."""
    reloading = ReloadingModel(folder)
    is_ipv6 = ":" in host
    family = socket.AF_INET6 if is_ipv6 else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise BadInput(f"cannot listen on {host}, port {port}: {error.strerror}. Choose another --port") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Or each answer waits 40 ms for an acknowledgement.
    app = build_app(reloading, max_bytes, on_loopback=_is_loopback(listener.getsockname()[0]))
    address = f"[{host}]" if is_ipv6 else host
    announce(f"http://{address}:{listener.getsockname()[1]}")
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])


def _require_same_origin(request: Request, *, on_loopback: bool) -> None:
    """Keep out web pages, which can make the user's browser call this machine, also under a name of their own."""
    host, origin = request.headers.get("host", ""), request.headers.get("origin")
    if origin is not None and origin.partition("://")[2] != host:
        raise HTTPException(403, "requests from other sites' pages are not answered")
    if on_loopback and not _is_loopback(host):
        raise HTTPException(403, "this server is for this machine alone, so call it as localhost or 127.0.0.1")


def _is_loopback(host: str) -> bool:
    """Return whether an address or a Host header names this machine alone."""
    try:
        name = host if host == "::1" else urlsplit(f"//{host}").hostname
        return name == "localhost" or ipaddress.ip_address(name or "").is_loopback
    except ValueError:
        return False


async def _read_body(request: Request, max_bytes: int) -> bytes:
    """Read the request's body. An oversized one is still read to its end, or the client would not see the refusal."""
    chunks = []
    size = 0
    async for chunk in request.stream():
        size += len(chunk)
        if size <= max_bytes:
            chunks.append(chunk)
    if size > max_bytes:
        raise HTTPException(413, f"the request has {size:,} bytes, and the limit is {max_bytes:,}")
    return b"".join(chunks)


async def _parse_entries(request: Request, body: bytes) -> Any:
    """Return the arrays or image files in a body, by its content type."""

    async def replay_body() -> dict[str, Any]:
        return {"type": "http.request", "body": body}

    content_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    try:
        if content_type == "multipart/form-data":
            async with Request(request.scope, replay_body).form() as form:
                return [await part.read() for _, part in form.multi_items() if not isinstance(part, str)]
        if content_type == "application/x-npy":
            return _read_array(body)
        if content_type == "application/json":
            document = json.loads(body)
            if isinstance(document, dict) and isinstance(document.get("inputs"), list):
                return document["inputs"]
            raise ValueError('it must be {"inputs": [...]}, with arrays or with image files in base64')
    except (ValueError, TypeError, EOFError, MemoryError, RecursionError) as error:
        raise BadInput(f"cannot read the request as {content_type}: {error}") from error
    return [body] if body else []


def _read_array(body: bytes) -> np.ndarray:
    try:
        array = np.lib.format.read_array(io.BytesIO(body), allow_pickle=False)
    except Exception as error:  # The header is parsed as Python, which fails in many ways.
        raise ValueError(error) from error
    if not (array.ndim and array.nbytes):  # Such an array can claim any number of rows.
        raise ValueError(f"an array of the shape {array.shape} holds no image")
    return array


def _decode_entries(entries: Any, model: Model) -> list[np.ndarray]:
    images = []
    for number, entry in enumerate(entries):
        try:
            images.append(request_inputs.read_request_input(entry, model.shape))
        except BadInput as error:
            raise BadInput(f"image {number}: {error}") from error
    return images
