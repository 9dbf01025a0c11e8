"""The review's HTTP interface. Pictures are made from items and coordinates: no request names a file."""

import contextlib
import json
import math
import secrets
import socket
from collections.abc import Callable
from pathlib import Path
from typing import Any

import shapely
import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from xstatic.pkg import leaflet

from s2bt import storage
from s2bt.errors import S2btError, explained
from s2bt.labels.verdicts import Verdicts
from s2bt.retrieval.search import Index
from s2bt.review.guard import Guard, is_loopback, refusal
from s2bt.review.masks import Masks
from s2bt.review.pictures import encoded
from s2bt.review.pool import Pool
from s2bt.review.regions import Regions

MAX_TEXT = 2000
LABELS_SHOWN = 80

Reply = dict[str, Any]


class _Body:
    """A request's fields, checked as they are taken."""

    def __init__(self, content: bytes) -> None:
        try:
            self._fields = dict(json.loads(content))
        except (ValueError, TypeError, RecursionError):
            raise S2btError("The request is not a JSON object.") from None

    def text(self, name: str, default: str | None = None) -> str:
        value = self._fields.get(name, default)
        if not isinstance(value, str) or len(value) > MAX_TEXT:
            raise S2btError(f"'{name}' must be a text of at most {MAX_TEXT:,} characters.")
        return value.encode(errors="replace").decode()

    def place(self) -> Any:
        """`at` is [lon, lat], or [west, south, east, north]."""
        at = self._fields.get("at")
        if not (
            isinstance(at, list) and len(at) in (2, 4) and all(type(n) in (int, float) and abs(n) <= 180 for n in at)
        ):
            raise S2btError("'at' must be [lon, lat] or [west, south, east, north].")
        box = shapely.box(*at) if len(at) == 4 else None
        return box if box and box.area else shapely.Point(at[:2])


class Review:
    """One method for each request."""

    ACTIONS = (
        "describe",
        "pick",
        "like",
        "queue",
        "answer",
        "undo",
        "renew",
        "leave",
        "refit",
        "save_classifier",
        "save_labels",
    )

    def __init__(self, regions: Regions | None, masks: Masks | None) -> None:
        self._regions, self._masks = regions, masks
        self._parts = [part for part in (regions, masks) if part]

    @property
    def regions(self) -> Regions:
        if self._regions is None:
            raise S2btError("This review has no index. Start it with --index.")
        return self._regions

    @property
    def masks(self) -> Masks:
        if self._masks is None:
            raise S2btError("This review has no masks. Start it with --masks.")
        return self._masks

    def act(self, action: str, body: _Body) -> Reply:
        reply = getattr(self, action)(body)
        return reply | {"progress": {key: value for part in self._parts for key, value in part.progress().items()}}

    def describe(self, body: _Body) -> Reply:
        return {"regions": self._regions and self._regions.describe(), "masks": self._masks and self._masks.describe()}

    def pick(self, body: _Body) -> Reply:
        return {"cards": self.regions.cards(self.regions.like(self.regions.pick(body.place(), body.text("date"))))}

    def like(self, body: _Body) -> Reply:
        return {"cards": self.regions.cards(self.regions.like(body.text("item")))}

    def queue(self, body: _Body) -> Reply:
        name, client = body.text("name"), body.text("client")
        if name == "masks":
            return {"cards": self.masks.cards(self.masks.queued(client))}
        queues: dict[str, Callable[[str], list[str]]] = {
            "unsure": self.regions.unsure,
            "mats": self.regions.queued_mats,
            "labels": lambda _: self.regions.labelled()[:LABELS_SHOWN],
        }
        if name not in queues:
            raise S2btError(f"There is no queue called '{name}'.")
        return {"cards": self.regions.cards(queues[name](client))}

    def answer(self, body: _Body) -> Reply:
        given = body.text("client"), body.text("item"), body.text("answer"), body.text("note", "")
        if shown := body.text("round", ""):
            self.masks.answer(*given, shown)
        else:
            self.regions.answer(*given)
        return {}

    def undo(self, body: _Body) -> Reply:
        latest = [(last, part) for part in self._parts if (last := part.verdicts.last(body.text("client")))]
        if not latest:
            raise S2btError("There is nothing of yours to undo.")
        (_, number, item), part = max(latest, key=lambda each: each[0])
        part.verdicts.undo(number)
        with contextlib.suppress(S2btError):  # It was given on an item that this review does not show.
            return {"cards": part.cards([item])}
        return {"cards": []}

    def _stores(self) -> list[Verdicts]:
        return [part.verdicts for part in self._parts]

    def renew(self, body: _Body) -> Reply:
        return {"held": [item for store in self._stores() for item in store.renew(body.text("client"))]}

    def leave(self, body: _Body) -> Reply:
        for store in self._stores():
            store.lease(body.text("client"), [], 0)
        return {}

    def refit(self, body: _Body) -> Reply:
        """Returns the cards of `items` with their new scores."""
        self.regions.refit()
        return {"cards": self.regions.cards(body.text("items", "").split())}

    def save_classifier(self, body: _Body) -> Reply:
        return {"saved": [str(self.regions.save_classifier())]}

    def save_labels(self, body: _Body) -> Reply:
        return {"saved": [str(path) for path in self.regions.save_labels()]}

    def tile(self, request: Request) -> Response:
        layer, zoom, x, y = (request.path_params[key] for key in ("layer", "zoom", "x", "y"))
        fit = self.regions.fit
        if (
            layer not in ("true", "false", *["scores"] * bool(fit))
            or not 3 <= zoom <= 22
            or max(x, y) >= math.ldexp(1, zoom)
        ):
            return refusal(404, "There is no such tile.")
        logits = fit.logits if fit and layer == "scores" else None
        picture = self.regions.painter.tile(request.query_params.get("date", ""), zoom, x, y, layer == "false", logits)
        return Response(encoded(picture), media_type="image/png")

    def close_up(self, request: Request) -> Response:
        spot, false = self.regions.spot(request.path_params["item"]), request.path_params["layer"] == "false"
        return Response(encoded(self.regions.painter.close_up(spot, false)), media_type="image/png")

    def mask(self, request: Request) -> Response:
        item, layer = request.path_params["item"], request.path_params["layer"]
        return Response(self.masks.content(item, layer), media_type="image/jpeg" if layer == "image" else "image/png")


def open_review(
    index: storage.PathLike | None = None,
    out: storage.PathLike | None = None,
    mats: storage.PathLike | None = None,
    masks: storage.PathLike | None = None,
    within: tuple[Any, ...] = (),
) -> Review:
    """`out`, by default the index's folder, keeps the labels. `within` is a first date, a last one and an area."""
    if not index and (mats or not masks):
        raise S2btError(
            f"Give --index{', whose pictures show the mats' if mats else ' or --masks'}. See `s2bt review --help`."
        )
    regions = None
    if index:
        opened = Index(index)
        regions = Regions(Pool(opened, opened.store.within(*within)), Path(out or index), mats)
    return Review(regions, Masks(masks) if masks else None)


def application(review: Review, token: str = "") -> Any:
    async def act(request: Request) -> Response:
        if (action := request.path_params["action"]) not in Review.ACTIONS:
            return refusal(404, "There is no such action.")
        return JSONResponse(await run_in_threadpool(review.act, action, _Body(await request.body())))

    async def refuse(request: Request, error: Exception) -> Response:
        return refusal(507 if isinstance(error, OSError) else 400, explained(error) or "")

    routes = [
        Route("/api/{action}", act, methods=["POST"]),
        Route("/tiles/{layer}/{zoom:int}/{x:int}/{y:int}", review.tile),
        Route("/close-ups/{layer}/{item}", review.close_up),
        Route("/masks/{layer}/{item}", review.mask),
        Mount("/leaflet", StaticFiles(directory=leaflet.BASE_DIR)),
        Mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True)),
    ]
    return Guard(Starlette(routes=routes, exception_handlers={S2btError: refuse, OSError: refuse}), token)


def serve(
    review: Review, port: int = 8765, host: str = "127.0.0.1", token: str = "", ready: Callable[[str], None] = print
) -> None:
    """Until interrupted. `ready` is given the link. An address beyond loopback gets a random token if it has none."""
    if token and not (len(token) >= 12 and token.isascii() and token.replace("-", "").replace("_", "").isalnum()):
        raise S2btError("--token needs 12 or more letters, digits, - or _. Leave it out for a random one.")
    token = token or ("" if is_loopback(host) else secrets.token_urlsafe(24))
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise S2btError(f"Cannot listen on {host}:{port} ({error}). Give another --port, or 0 for any.") from None
    with listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        name = socket.gethostname() if host in ("0.0.0.0", "::", "") else f"[{host}]" if ":" in host else host
        ready(f"http://{name}:{listener.getsockname()[1]}/" + f"?token={token}" * bool(token))
        config = uvicorn.Config(
            application(review, token), log_level="error", lifespan="off", ws="none", proxy_headers=False
        )
        uvicorn.Server(config).run([listener])
