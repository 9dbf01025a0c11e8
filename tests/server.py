"""A STAC API, a token service and a file server with range requests, on loopback. It runs in a process of its own."""

import datetime as dt
import json
import re
import subprocess
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit


class Server:
    """`set` gives it `items`, `faults` (a reply for each coming search), and `token` (the one that files need)."""

    def __init__(self, folder):
        self.folder, self.state = folder, {"items": [], "faults": [], "token": None, "page": 2}

    def __enter__(self):
        self.folder.mkdir()
        self.set()
        self.process = subprocess.Popen([sys.executable, __file__, self.folder], stdout=subprocess.PIPE, text=True)
        self.url = f"http://127.0.0.1:{self.process.stdout.readline().strip()}"
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.communicate()

    def set(self, **changes):
        self.state |= changes
        (self.folder / "state.json").write_text(json.dumps(self.state))
        self.state["faults"] = []
        (self.folder / "requests.log").write_text("")

    def requests(self):
        """(path, bytes sent) since the last `set`."""
        return [json.loads(line) for line in (self.folder / "requests.log").read_text().splitlines()]


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, body=b"", headers=()):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        with (FOLDER / "requests.log").open("a") as log:
            log.write(json.dumps([urlsplit(self.path).path, len(body) * (self.command != "HEAD")]) + "\n")
        self.send_response(status)
        for name, value in (("Content-Length", len(body)), ("Accept-Ranges", "bytes"), *headers):
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def do_GET(self):
        url, state = urlsplit(self.path), json.loads((FOLDER / "state.json").read_text())
        file = FOLDER / unquote(url.path).lstrip("/")
        if url.path.startswith("/token/"):
            return self.reply(
                200, {"token": state["token"], "msft:expiry": str(dt.datetime.now(dt.UTC) + dt.timedelta(hours=1))}
            )
        if state["token"] and url.query != state["token"]:
            return self.reply(403)
        if not file.is_file():
            return self.reply(404)
        size = file.stat().st_size
        if span := re.match(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
            start, stop = int(span[1]), min(int(span[2]), size - 1)
            with file.open("rb") as opened:
                opened.seek(start)
                part = opened.read(stop + 1 - start)
            return self.reply(206, part, [("Content-Range", f"bytes {start}-{stop}/{size}")])
        return self.reply(200, file.read_bytes())

    do_HEAD = do_GET

    def do_POST(self):
        query, state = (
            json.loads(self.rfile.read(int(self.headers["Content-Length"]))),
            json.loads((FOLDER / "state.json").read_text()),
        )
        if state["faults"]:
            fault = state["faults"].pop(0)
            (FOLDER / "state.json").write_text(json.dumps(state))
            time.sleep(1 if fault == "hang" else 0)
            return self.reply(fault) if isinstance(fault, int) else self.reply(200, b"<html>")
        (start, end), (west, south, east, north) = query["datetime"].split("/"), query["bbox"]
        found = [
            item
            for item in state["items"]
            if item["collection"] in query["collections"]
            and start[:10] <= item["properties"]["datetime"][:10] <= end[:10]
            and item["bbox"][0] <= east
            and item["bbox"][2] >= west
            and item["bbox"][1] <= north
            and item["bbox"][3] >= south
        ]
        first = query.get("first", 0)
        following = {"rel": "next", "href": f"http://{self.headers['Host']}/search", "method": "POST", "merge": True}
        links = [following | {"body": {"first": first + state["page"]}}] * (first + state["page"] < len(found))
        return self.reply(
            200, {"type": "FeatureCollection", "features": found[first : first + state["page"]], "links": links}
        )


if __name__ == "__main__":
    FOLDER = Path(sys.argv[1])
    listener = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    print(listener.server_port, flush=True)
    listener.serve_forever()
