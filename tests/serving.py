"""A stand-in for TF Serving on loopback, after its published protos and REST rules. It runs in a process of its own.

It loads exports with TensorFlow's session loader alone, so it also shows that they need neither Keras nor s2bt.
A file `faults` in its folder lists what to do to the coming requests: pass, busy, hang or garbage.
"""

import json
import re
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Lock

sys.modules["keras"] = sys.modules["s2bt"] = None
import grpc  # noqa: E402
import numpy as np  # noqa: E402
import tensorflow as tf  # noqa: E402
from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc  # noqa: E402

FOLDER, LOADED, LOCK = Path(sys.argv[1]), {}, Lock()


def servable(name, version):
    with LOCK:
        version = version or max(int(path.name) for path in (FOLDER / name).glob("[0-9]*"))
        if (name, version) not in LOADED:
            session = tf.compat.v1.Session(graph=tf.Graph())
            LOADED[name, version] = (
                session,
                tf.compat.v1.saved_model.load(session, ["serve"], str(FOLDER / name / str(version))),
            )
    return version, *LOADED[name, version]


def fault():
    with LOCK:
        first, *rest = ((FOLDER / "faults").read_text().split() if (FOLDER / "faults").exists() else []) or ["pass"]
        (FOLDER / "faults").write_text(" ".join(rest))
    time.sleep(3 * (first == "hang"))
    return first


def predict(name, version, signature, inputs, typed):
    version, session, graph = servable(name, version)
    signature = dict(graph.signature_def)[signature or "serving_default"]
    assert inputs.keys() == dict(signature.inputs).keys()
    assert not typed or all(tf.as_dtype(inputs[key].dtype) == each.dtype for key, each in signature.inputs.items())
    feeds = {tensor.name: inputs[key] for key, tensor in signature.inputs.items()}
    outputs = session.run({key: tensor.name for key, tensor in signature.outputs.items()}, feeds)
    assert len({len(array) for array in (*inputs.values(), *outputs.values())}) == 1  # As a batching server demands.
    return version, outputs


class Grpc(prediction_service_pb2_grpc.PredictionServiceServicer):
    def Predict(self, request, context):
        spec, reply = request.model_spec, predict_pb2.PredictResponse()
        if (trouble := fault()) == "busy":
            context.abort(grpc.StatusCode.UNAVAILABLE, "busy")
        if not (FOLDER / spec.name).is_dir():
            context.abort(grpc.StatusCode.NOT_FOUND, f"Servable not found for request: Latest({spec.name})")
        inputs = {key: tf.make_ndarray(tensor) for key, tensor in request.inputs.items()}
        reply.model_spec.version.value, outputs = predict(
            spec.name, spec.version.value, spec.signature_name, inputs, True
        )
        for key, array in outputs.items():
            reply.outputs[key].CopyFrom(tf.make_tensor_proto([0.5] if trouble == "garbage" else array))
        return reply


class Rest(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, body):
        content = json.dumps(body, default=lambda value: value.decode() if isinstance(value, bytes) else value.tolist())
        self.send_response(status)
        self.send_header("Content-Length", str(len(content.encode())))
        self.end_headers()
        self.wfile.write(content.encode())

    def do_GET(self):
        name, version, action = re.fullmatch(
            r"/v1/models/([^/:]+)(?:/versions/(\d+))?(/metadata|:predict)", self.path
        ).groups()
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        if not (FOLDER / name).is_dir():
            return self.reply(404, {"error": f"Servable not found for request: Latest({name})"})
        if action == "/metadata":
            return self.reply(200, {"model_spec": {"name": name, "version": str(servable(name, 0)[0])}})
        if (trouble := fault()) in ("busy", "garbage"):
            return self.reply(503, {"error": "busy"}) if trouble == "busy" else self.reply(200, {"outputs": [0.5]})
        inputs = {key: np.array(value) for key, value in body["inputs"].items()}
        outputs = predict(name, int(version or 0), body.get("signature_name"), inputs, False)[1]
        return self.reply(200, {"outputs": outputs if len(outputs) > 1 else next(iter(outputs.values()))})

    do_POST = do_GET


listener, rpc = ThreadingHTTPServer(("127.0.0.1", 0), Rest), grpc.server(ThreadPoolExecutor(8))
prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server(Grpc(), rpc)
port = rpc.add_insecure_port("127.0.0.1:0")
rpc.start()
print(port, listener.server_port, flush=True)
listener.serve_forever()
