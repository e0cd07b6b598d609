"""A model behind HTTP. Requests that arrive while it is busy share its next batch."""

import asyncio
import io
import json
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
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
from fbcc.data.batches import chunk_length
from fbcc.model.model import Model
from fbcc.model.prediction import Prediction, answers, predict_pixels
from fbcc.shipping import received

MOST_IMAGES = 256
"""In one request, so that none keeps the others waiting for long."""


class Batcher:
    def __init__(self, model: Model):
        self.model, self.batches, self.images = model, 0, 0
        self.waiting: asyncio.Queue[tuple[np.ndarray, asyncio.Future[Prediction]]] = asyncio.Queue()

    async def predict(self, images: list[np.ndarray]) -> list[Prediction]:
        futures: list[asyncio.Future[Prediction]] = [asyncio.Future() for _ in images]
        for pair in zip(images, futures, strict=True):
            self.waiting.put_nowait(pair)
        return await asyncio.gather(*futures)

    async def work(self) -> None:
        """It never waits for a batch to fill, so a lone request is not delayed."""
        while True:
            batch = [await self.waiting.get()]
            while not self.waiting.empty() and len(batch) < chunk_length(self.model.shape.size):
                batch.append(self.waiting.get_nowait())
            found: list[Any]
            try:
                found = await run_in_threadpool(predict_pixels, self.model, [image for image, _ in batch])
            except Exception as error:  # These requests fail, and the next ones are still served.
                found = [error] * len(batch)
            self.batches, self.images = self.batches + 1, self.images + len(batch)
            for (_, future), each in zip(batch, found, strict=True):
                if not future.done():
                    future.set_exception(each) if isinstance(each, Exception) else future.set_result(each)


def application(model: Model, most_bytes: int) -> Starlette:
    batcher = Batcher(model)

    async def predict(request: Request) -> JSONResponse:
        entries = await _entries(request, await _body(request, most_bytes))
        if not 0 < len(entries) <= MOST_IMAGES:
            raise HTTPException(413 if len(entries) else 400, f"send 1 to {MOST_IMAGES} images, not {len(entries)}")
        found = await batcher.predict(await run_in_threadpool(_pixels, entries, model))
        return JSONResponse({"predictions": list(answers(model, found))})

    async def health(request: Request) -> JSONResponse:
        served = {"images": batcher.images, "batches": batcher.batches}
        return JSONResponse({"status": "ok", "clusters": len(model.table.clusters)} | served)

    async def refuse(request: Request, error: Exception) -> JSONResponse:
        if isinstance(error, HTTPException):
            return JSONResponse({"error": error.detail}, error.status_code)
        return JSONResponse({"error": str(error)}, 400)

    @asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        worker = asyncio.create_task(batcher.work())
        yield
        worker.cancel()

    routes = [Route("/predict", predict, methods=["POST"]), Route("/health", health)]
    refusals = dict.fromkeys([HTTPException, BadInput, ClientDisconnect], refuse)
    return Starlette(routes=routes, exception_handlers=refusals, lifespan=lifespan)


def serve(model: Model, host: str, port: int, most_bytes: int, announce: Callable[[str], None]) -> None:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise BadInput(f"cannot listen on {host}, port {port}: {error.strerror}. Choose another --port") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Or each answer waits 40 ms for an acknowledgement.
    app = application(model.move_to(torch.device("cuda" if torch.cuda.is_available() else "cpu")), most_bytes)
    announce(f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}")
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])


async def _body(request: Request, most_bytes: int) -> bytes:
    """An oversized one is read to its end but not kept, because a client that is cut off never sees the reason."""
    chunks, size = [], 0
    async for chunk in request.stream():
        if (size := size + len(chunk)) <= most_bytes:
            chunks.append(chunk)
    if size > most_bytes:
        raise HTTPException(413, f"the request has {size:,} bytes, and the limit is {most_bytes:,}")
    return b"".join(chunks)


async def _entries(request: Request, body: bytes) -> Any:
    async def again() -> dict[str, Any]:
        return {"type": "http.request", "body": body}

    kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    try:
        if kind == "multipart/form-data":
            async with Request(request.scope, again).form() as form:
                return [await each.read() for _, each in form.multi_items() if not isinstance(each, str)]
        if kind == "application/x-npy":
            return list(np.lib.format.read_array(io.BytesIO(body), allow_pickle=False))
        if kind == "application/json":
            if isinstance(document := json.loads(body), dict) and isinstance(document.get("inputs"), list):
                return document["inputs"]
            raise ValueError('it must be {"inputs": [...]}, with arrays or with image files in base64')
    except (ValueError, TypeError, EOFError, MemoryError, RecursionError) as error:
        raise BadInput(f"cannot read the request as {kind}: {error}") from error
    return [body] if body else []


def _pixels(entries: list[Any], model: Model) -> list[np.ndarray]:
    images = []
    for number, entry in enumerate(entries):
        try:
            images.append(received.pixels(entry, model.shape))
        except BadInput as error:
            raise BadInput(f"image {number}: {error}") from error
    return images
