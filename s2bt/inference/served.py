"""A classifier in TF Serving, reached by gRPC or REST. A run keeps to the version that first answered."""

import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from urllib.parse import urlsplit

import numpy as np

from s2bt.errors import S2btError
from s2bt.imagery import access
from s2bt.inference.options import NAME, REGIONS, Serving, check_name
from s2bt.models.spec import HeadSpec

REQUEST_BYTES = 3 << 20  # Under gRPC's usual limit of 4 MB.
IN_FLIGHT = 4

Inputs = dict[str, np.ndarray]


class _Failed(Exception):
    """The cause alone, without the address."""


class _Rest:
    def __init__(self, root: str, name: str, version: int | None, deadline: float) -> None:
        self._url, self._deadline = f"{root}/v1/models/{name}", deadline
        self.version = version or int(self._request("GET", "/metadata")["model_spec"]["version"])

    def _request(self, method: str, path: str, body: Any = None) -> Any:
        import requests

        try:
            with access.session() as client:
                reply = client.request(
                    method, self._url + path, json=body, timeout=self._deadline, allow_redirects=False
                )
        except requests.RequestException as error:
            raise _Failed(
                "no answer in time" if "timed out" in str(error).lower() else "no answer, or only errors"
            ) from None
        if reply.status_code != 200:
            raise _Failed(f"HTTP {reply.status_code}, {reply.text[:200]}")
        return reply.json()

    def predict(self, signature: str, inputs: Inputs, output: str) -> np.ndarray:
        columns = {key: (a.astype(float).round(5) if a.dtype.kind == "f" else a).tolist() for key, a in inputs.items()}
        reply = self._request(
            "POST", f"/versions/{self.version}:predict", {"signature_name": signature, "inputs": columns}
        )
        return np.array(reply["outputs"])  # A lone output has no name.


class _Grpc:
    def __init__(self, target: str, secure: bool, name: str, version: int | None, deadline: float) -> None:
        import grpc
        from tensorflow_serving.apis import prediction_service_pb2_grpc

        options = [("grpc.initial_reconnect_backoff_ms", 200), ("grpc.max_reconnect_backoff_ms", 2000)]
        channel = (
            grpc.secure_channel(target, grpc.ssl_channel_credentials(), options)
            if secure
            else grpc.insecure_channel(target, options)
        )
        self._stub = prediction_service_pb2_grpc.PredictionServiceStub(channel)
        self._name, self.version, self._deadline = name, version, deadline

    def predict(self, signature: str, inputs: Inputs, output: str) -> np.ndarray:
        import grpc
        import tensorflow as tf
        from tensorflow_serving.apis import predict_pb2

        request = predict_pb2.PredictRequest(inputs={key: tf.make_tensor_proto(array) for key, array in inputs.items()})
        request.model_spec.name, request.model_spec.signature_name = self._name, signature
        if self.version:
            request.model_spec.version.value = self.version
        passing = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED, grpc.StatusCode.RESOURCE_EXHAUSTED)
        for attempt in range(access.RETRIES + 1):
            try:
                reply = self._stub.Predict(request, timeout=self._deadline)
                break
            except grpc.RpcError as error:
                if error.code() not in passing or attempt == access.RETRIES:
                    raise _Failed(f"{error.code().name}, {error.details()}") from None
                time.sleep(access.BACKOFF_S * 2 ** (attempt - 1))
        self.version = self.version or reply.model_spec.version.value
        return tf.make_ndarray(reply.outputs[output])


def _connection(how: Serving) -> _Rest | _Grpc:
    parts = urlsplit(how.server if "://" in how.server else f"grpc://{how.server}")
    path = re.fullmatch(r"(?:(.*)/v1/models)?(?:/([^/:]+))?(?:/versions/(\d+))?(?::predict)?/?", parts.path)
    if not path or not parts.hostname or parts.scheme not in ("grpc", "grpcs", "http", "https"):
        raise S2btError(f"--server={access.redacted(how.server)} is no address. Write HOST:8500 or http://HOST:8501.")
    check_name(name := path[2] or NAME)
    settings = name, int(path[3]) if path[3] else None, how.deadline
    if parts.scheme.startswith("http"):
        return _Rest(f"{parts.scheme}://{parts.netloc}{path[1] or ''}", *settings)
    return _Grpc(parts.netloc if parts.port else f"{parts.netloc}:8500", parts.scheme == "grpcs", *settings)


class Served:
    """Called like a `Forward`, with regions that do not overlap."""

    def __init__(self, how: Serving) -> None:
        self._address = access.redacted(how.server)
        try:
            self._server = _connection(how)
            about = json.loads(self._server.predict("about", {"any": np.zeros(1, np.int32)}, "about")[0])
            if about["kind"] != "classifier":
                raise S2btError(f"{self._address} serves a model of kind '{about['kind']}'. Export a classifier.")
            self.head = HeadSpec(tuple(about["bands"]), tuple(about["classes"]), about["region"])
            self.cell, self.identity = int(about["cell"]), about["identity"]
        except (_Failed, ValueError, LookupError, TypeError) as error:
            raise self._refusal(
                error, "Check that it is up, and serves a fresh `s2bt export` under that name"
            ) from None

    def _refusal(self, error: Exception, remedy: str) -> S2btError:
        cause = (
            " ".join(access.redacted(error).split())[:300]
            if isinstance(error, _Failed)
            else "its reply is not TF Serving's"
        )
        return S2btError(f"The server {self._address} failed: {cause}. {remedy}.")

    def _scores(self, signature: str, inputs: Inputs, count: int) -> np.ndarray:
        try:
            scores = self._server.predict(signature, inputs, "score").astype(np.float32)
            scores = scores.reshape(len(inputs["chips"]), count, self.head.outputs)
            if not ((scores >= 0) & (scores <= 1)).all():
                raise _Failed("its scores are not probabilities")
        except (_Failed, ValueError, LookupError, TypeError) as error:
            raise self._refusal(error, "Check it, or raise --deadline") from None
        return scores

    def _batch(self, chips: np.ndarray, regions: np.ndarray) -> np.ndarray:
        regions = np.broadcast_to(regions, (len(chips), *regions.shape[1:]))
        if regions.shape[-1] == 1:
            return self._scores("region", {"chips": chips, "mask": regions[..., 0].astype(np.float32)}, 1)
        numbers = np.where(regions.any(axis=-1), regions.argmax(axis=-1), -1).astype(np.int32)
        firsts = range(0, regions.shape[-1], REGIONS)
        found = [self._scores("regions", {"chips": chips, "numbers": numbers - first}, REGIONS) for first in firsts]
        return np.concatenate(found, axis=1)[:, : regions.shape[-1]]

    def __call__(self, chips: np.ndarray, regions: np.ndarray) -> np.ndarray:
        size = REQUEST_BYTES // (chips[0].nbytes + 4 * chips[0, ..., 0].size)
        parts = [np.s_[start : start + size] for start in range(0, len(chips), size)]
        with ThreadPoolExecutor(IN_FLIGHT) as pool:
            return np.concatenate(
                list(pool.map(lambda p: self._batch(chips[p], regions[p] if len(regions) > 1 else regions), parts))
            )
