"""Reaching files: retries, time-outs, expiring tokens and S3 keys. Credentials stay in this module."""

import datetime as dt
import os
import re
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from s2bt.errors import S2btError

TIMEOUT_S = 60
RETRIES = 5
BACKOFF_S = 0.5
MAX_JSON_BYTES = 64 << 20
PLANETARY_TOKENS = "https://planetarycomputer.microsoft.com/api/sas/v1/token"

_tokens: dict[str, tuple[str, dt.datetime]] = {}


def is_remote(href: str) -> bool:
    return href.lower().startswith(("http://", "https://", "s3://"))


def redacted(text: object) -> str:
    """Text without the passwords and query strings of the URLs in it."""
    return re.sub(r"\?[^\s'\"]*=[^\s'\"]*", "", re.sub(r"(?<=://)[^/\s@]+@", "", str(text)))


def shown(href: str) -> str:
    """A file's place as a person would write it."""
    return re.sub(r"^/vsizip/\{(.*?)\}", r"\1", redacted(href))


def retry_policy() -> Any:
    from urllib3 import Retry

    return Retry(
        RETRIES, connect=3, backoff_factor=BACKOFF_S, status_forcelist=(429, 500, 502, 503, 504), allowed_methods=None
    )


def session() -> Any:
    import requests

    client = requests.Session()
    for scheme in ("http://", "https://"):
        client.mount(scheme, requests.adapters.HTTPAdapter(max_retries=retry_policy()))
    return client


def fetch_json(url: str) -> Any:
    import json

    import requests

    try:
        with session() as client, client.get(url, timeout=TIMEOUT_S, stream=True) as reply:
            reply.raise_for_status()
            return json.loads(reply.raw.read(MAX_JSON_BYTES, decode_content=True))
    except (requests.RequestException, ValueError) as error:
        raise S2btError(
            f"Cannot fetch {redacted(url)}: {redacted(error)}. Check the address and the network."
        ) from None


@dataclass(frozen=True)
class Access:
    """How to read a source's files."""

    tokens: str = ""  # A Planetary Computer token service that signs its links.
    version: str = ""  # Changes when the provider rewrites the files. Only versioned files are cached.

    def gdal_path(self, href: str, renew: bool = False) -> str:
        if href.startswith("s3://"):
            if not os.environ.get("AWS_SECRET_ACCESS_KEY"):
                raise S2btError(
                    f"{href} needs S3 keys. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY (and, for a "
                    "requester-pays bucket, AWS_REQUEST_PAYER=requester), or use Earth Search's L2A, which needs none."
                )
            return "/vsis3/" + href.removeprefix("s3://")
        if not is_remote(href):
            return href
        return "/vsicurl/" + (f"{href}?{self._token(href, renew)}" if self.tokens and "?" not in href else href)

    def _token(self, href: str, renew: bool) -> str:
        parts = urlsplit(href)
        url = f"{self.tokens}/{parts.netloc.split('.')[0]}/{parts.path.split('/')[1]}"
        if renew or url not in _tokens or _tokens[url][1] < dt.datetime.now(dt.UTC) + dt.timedelta(minutes=5):
            reply = fetch_json(url)
            try:
                _tokens[url] = reply["token"], dt.datetime.fromisoformat(reply["msft:expiry"]).astimezone(dt.UTC)
            except (KeyError, TypeError, ValueError):
                raise S2btError(f"{redacted(url)} gave no token. Try again later.") from None
        return _tokens[url][0]


def gdal_options(href: str) -> dict[str, Any]:
    """GDAL's settings for one file. The user's environment wins."""
    options: dict[str, Any] = {}
    if is_remote(href):
        options |= {
            "GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR",
            "GDAL_HTTP_MAX_RETRY": RETRIES,
            "GDAL_HTTP_RETRY_DELAY": BACKOFF_S,
            "GDAL_HTTP_TIMEOUT": TIMEOUT_S,
            "GDAL_HTTP_MERGE_CONSECUTIVE_RANGES": "YES",
        }
    if href.startswith("s3://eodata/"):
        options |= {"AWS_S3_ENDPOINT": "eodata.dataspace.copernicus.eu", "AWS_VIRTUAL_HOSTING": "FALSE"}
    return {key: value for key, value in options.items() if key not in os.environ}
