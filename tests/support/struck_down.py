"""`elmo`, except that one process signals itself when it calls a function for the Nth time.

Usage: struck_down.py SIGNAL RANK MODULE:FUNCTION N ARGUMENTS...
"""

import os
import pkgutil
import signal
import sys
from itertools import count

from modeling_elmo.cli.main import main

name, rank, target, fatal_call, *arguments = sys.argv[1:]
module, _, path = target.partition(":")
classes, _, attribute = path.rpartition(".")
owner = pkgutil.resolve_name(f"{module}:{classes}")
function, calls = getattr(owner, attribute), count(1)


def striking(*args, **kwargs):
    if next(calls) == int(fatal_call) and os.environ.get("RANK", "0") == rank:
        os.kill(os.getpid(), signal.Signals[name])
    return function(*args, **kwargs)


setattr(owner, attribute, striking)
sys.exit(main(arguments))
