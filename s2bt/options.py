"""Settings dataclasses whose fields carry their own help and limits, so that flags and Python share one definition."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

from s2bt.errors import S2btError


def option(default: Any, text: str, low: float = -math.inf, high: float = math.inf, choices: Sequence[str] = ()) -> Any:
    return dataclasses.field(default=default, metadata={"help": text, "low": low, "high": high, "choices": choices})


def option_of(kind: Any, name: str, default: Any) -> Any:
    """Another class's option, with its own default."""
    return dataclasses.field(default=default, metadata=kind.__dataclass_fields__[name].metadata)


@dataclasses.dataclass(frozen=True)
class Options:
    """Base of all settings: refuses a value outside its field's limits."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value, rule = getattr(self, field.name), field.metadata
            for item in value if isinstance(value, tuple | list) else [value]:
                if rule["choices"] and item not in rule["choices"]:
                    raise S2btError(f"--{field.name}={item} is unknown. Choose from {', '.join(rule['choices'])}.")
                if isinstance(item, int | float) and not rule["low"] <= item <= rule["high"]:
                    most = f" and at most {rule['high']:g}" if rule["high"] < math.inf else ""
                    raise S2btError(f"--{field.name}={item} is out of range. Give at least {rule['low']:g}{most}.")
