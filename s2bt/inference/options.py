"""How to reach a model in TF Serving. Importing this needs no TensorFlow."""

import re
from dataclasses import dataclass

from s2bt.errors import S2btError
from s2bt.options import Options, option

NAME = "s2bt"
REGIONS = 64  # That the `regions` signature scores in each chip.


def check_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]*", name, re.ASCII):
        raise S2btError(f"'{name}' cannot name a served model. Use letters, digits, - and _.")


@dataclass(frozen=True)
class Serving(Options):
    server: str = option(
        "",
        "Score through TF Serving: HOST:8500 or grpcs://HOST for gRPC, http://HOST:8501 for REST. "
        f"Add /NAME for a model not called {NAME}, and /versions/N for one version.",
    )
    deadline: float = option(30.0, "Seconds that one request may take. A failed one is tried again.", 0.01, 3600)
