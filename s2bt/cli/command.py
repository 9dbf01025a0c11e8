"""What every command shares: absl flags made from settings, configs, help, and errors without tracebacks."""

import dataclasses
import datetime as dt
import inspect
import json
import logging
import os
import re
import sys
import textwrap
import typing
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from absl import flags

from s2bt import bands, machine
from s2bt.errors import S2btError, explained
from s2bt.imagery.access import redacted
from s2bt.options import Options

T = TypeVar("T", bound=Options)

REQUIRED: Any = object()
_ENCODER_HELP = (
    "A model folder, imagenet, densenet, ssl4eo-moco, ssl4eo-dino, or PyTorch weights. Default: the bundled encoder."
)
_DEFINERS = {str: flags.DEFINE_string, int: flags.DEFINE_integer, float: flags.DEFINE_float, bool: flags.DEFINE_bool}


def configs() -> dict[str, Path]:
    """Installed, they are inside the package; in a checkout, beside it."""
    package = Path(__file__).parents[1]
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {path.stem: path for path in folder.glob("*.cfg")}


def _flags_in(path: Path) -> list[str]:
    """A flag a line, without comments, and without the quotes that a shell would have removed."""
    lines = (re.sub(r"(^|\s)#.*", "", line).strip() for line in path.read_text("utf-8-sig", "replace").splitlines())
    parts = (line.partition("=") for line in lines if line)
    return [name.strip().lower() + equals + value.strip().strip("\"'") for name, equals, value in parts]


class Command:
    """Declare flags, call `parse`, then read them as attributes and as settings."""

    def __init__(self, name: str, about: str, argv: Sequence[str]) -> None:
        self._name, self._about, self._argv = name, about, argv
        self._values = flags.FlagValues()
        self._values.set_gnu_getopt()
        self._required: list[str] = []
        self._sections: dict[str, list[str]] = {"Flags": []}

    def flag(self, name: str, default: Any, text: str, kind: Any = None, section: str = "Flags") -> None:
        if default is REQUIRED:
            self._required.append(name)
            default, text = None, f"{text} Required."
        kind = kind or (str if default is None else type(default))
        if kind is tuple:
            flags.DEFINE_list(name, [str(item) for item in default], text, self._values)
        else:
            _DEFINERS[kind](name, default, text, flag_values=self._values)  # type: ignore[operator]
        self._sections.setdefault(section, []).append(name)

    def encoder_flag(self, name: str = "encoder") -> None:
        """--encoder and --model are one flag, shown under `name`."""
        other = "model" if name == "encoder" else "encoder"
        self.flag(name, None, f"{_ENCODER_HELP} Also spelled --{other}.")
        flags.DEFINE_alias(other, name, self._values)

    def scheduler_flag(self) -> None:
        self.flag(
            "scheduler",
            "",
            "A Dask scheduler's address, as tcp://host:8786, to spread the scenes over.",
            section="General",
        )

    def settings(self, kind: type[T], section: str, defaults: T | None = None) -> Callable[[], T]:
        """Declares a flag for each field. The result builds the settings once the flags are parsed."""
        types = typing.get_type_hints(kind)
        fields = dataclasses.fields(kind)
        for field in fields:
            hint, choices = types[field.name], field.metadata["choices"]
            base = tuple if typing.get_origin(hint) is tuple else (typing.get_args(hint) or [hint])[0]
            text = field.metadata["help"] + (f" One of {', '.join(choices)}." if choices else "")
            self.flag(field.name, getattr(defaults or kind, field.name), text, base, section)

        def value(name: str) -> Any:
            given = self._values[name].value
            if not isinstance(given, list):
                return given
            try:
                return bands.parse(given) if name == "bands" else tuple(map(typing.get_args(types[name])[0], given))
            except ValueError:
                raise S2btError(f"--{name}={','.join(given)} is not a list of numbers, such as 2,3.") from None

        return lambda: kind(**{field.name: value(field.name) for field in fields})

    def __getattr__(self, name: str) -> Any:
        return self._values[name].value

    def date(self, name: str) -> dt.date | None:
        text = self._values[name].value
        try:
            return dt.date.fromisoformat(text) if text else None
        except ValueError:
            raise S2btError(f"--{name}={text} is not a date. Write it as 2024-03-31.") from None

    def parse(self, inputs: str = "", optional: bool = False) -> list[str]:
        """Returns the positional arguments. `inputs` names them, with ... if there may be several."""
        self.flag(
            "config",
            None,
            f"A file of flags, or one of: {', '.join(sorted(configs()))}. Later flags win.",
            section="General",
        )
        self.flag("json", False, "Print only JSON on standard output.", section="General")
        if {"--help", "-h", "--helpfull"} & set(self._argv):
            print(self._help(inputs))
            raise SystemExit(0)
        try:
            given = self._values([self._name, *self._expanded(self._argv)])[1:]
        except flags.Error as error:
            raise S2btError(f"{error}\nSee `{self._name} --help`.") from None
        missing = [f"--{name}" for name in self._required if not self._values[name].value]
        if missing := missing + [inputs] * bool(inputs and not given and not optional):
            raise S2btError(f"Give {' and '.join(missing)}. See `{self._name} --help`.")
        if extra := given[bool(inputs) :] * ("..." not in inputs):
            raise S2btError(f"Did not expect '{extra[0]}'. See `{self._name} --help`.")
        return given

    def _expanded(self, argv: Sequence[str]) -> list[str]:
        expanded, words = [], iter(argv)
        for word in words:
            name, equals, value = word.partition("=")
            if name == "--config":
                value = value if equals else next(words, "")
                path = configs().get(value.lower().replace("_", "-"), Path(value))
                if not path.is_file():
                    raise S2btError(f"--config={value} is not a file, nor one of: {', '.join(sorted(configs()))}.")
                expanded += self._values.read_flags_from_files(_flags_in(path))
            else:
                expanded.append(word)
        return ["--" + name[2:].replace("-", "_") + equals + value if name.startswith("--") else name + equals + value
                for name, equals, value in (word.partition("=") for word in expanded)]  # fmt: skip

    def _help(self, inputs: str) -> str:
        usage = " ".join(filter(None, [self._name, inputs, *(f"--{name}=..." for name in self._required), "[flags]"]))
        lines = [f"Usage: {usage}", "", self._about]
        for section, names in sorted(self._sections.items(), key=lambda each: each[0] == "General"):
            lines += ["", f"{section}:"] * bool(names)
            for flag in (self._values[name] for name in names):
                default = ",".join(flag.default) if isinstance(flag.default, list) else flag.default
                text = flag.help + (f" [{default}]" if default not in (None, "", False) else "")
                head = f"  --{'[no]' * (flag.default is True)}{flag.name}".ljust(23) + " "
                lines.append(
                    textwrap.fill(text, 110, initial_indent=head, subsequent_indent=" " * 24, break_on_hyphens=False)
                )
        return "\n".join(lines)

    def report(self, data: Any, text: str) -> None:
        print(json.dumps(data, indent=1, default=str) if self.json else text)


def run(name: str, function: Callable[[Command], int | None], argv: Sequence[str]) -> NoReturn:
    log = logging.getLogger("s2bt")
    log.handlers, log.propagate = [logging.StreamHandler()], False
    log.setLevel(logging.INFO)
    logging.getLogger("tensorflow").setLevel(logging.ERROR)
    machine.keep_memory()
    try:
        raise SystemExit(function(Command(name, inspect.getdoc(function) or "", argv)) or 0)
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        raise SystemExit(130) from None
    except BrokenPipeError:  # As with `| head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise SystemExit(141) from None
    except Exception as error:
        if (message := explained(error)) is None:
            raise
        printable = "".join(c if c.isprintable() or c == "\n" else "?" for c in redacted(message))
        print(f"Error: {printable}", file=sys.stderr)
        raise SystemExit(1) from None
