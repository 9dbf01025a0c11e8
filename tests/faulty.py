"""Runs a command in a process that fails: `python -m tests.faulty FAULT N COMMAND...`.

`kill`: SIGKILL at the Nth change below `out`; with N = 0 it runs whole, and prints how many there were.
`full`: no file may grow past N bytes. `memory`: the process may take only N more MB.
"""

import atexit
import os
import resource
import runpy
import signal
import sys

import psutil

fault, amount, module, *arguments = sys.argv[1:]
changes = []


def watch(event, details):
    writing = event == "open" and isinstance(details[2], int) and details[2] & (os.O_WRONLY | os.O_RDWR)
    if (writing or event in ("os.rename", "os.remove", "os.mkdir")) and "out" in str(details[0]).split("/")[:-1]:
        changes.append(event)
        if len(changes) == int(amount):
            os.kill(os.getpid(), signal.SIGKILL)


if fault == "kill":
    sys.addaudithook(watch)
    atexit.register(lambda: print(len(changes)))
elif fault == "full":
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(amount), int(amount)))
else:
    import s2bt.jobs.survey  # noqa: F401

    most = psutil.Process().memory_info().data + (int(amount) << 20)
    resource.setrlimit(resource.RLIMIT_DATA, (most, most))
sys.argv = [module, *arguments]
runpy.run_module(module, run_name="__main__")
