"""What every command does around its work: parse, print help, and turn expected failures into one message."""

import signal
import sys
import time
from collections.abc import Callable
from typing import TypeVar

from pydantic import BaseModel

from hpc.errors import ClusterError
from hpc.ranks import is_first
from hpc.shutdown import leave
from pipeline.conf.load import load
from pipeline.conf.schema import help_text
from pipeline.errors import InputError

S = TypeVar("S", bound=BaseModel)
FIRST_RANK_HEAD_START_S = 10


def say(message: str) -> None:
    if is_first():
        print(message, flush=True)


def run(about: str | None, schema: type[S], work: Callable[[S, list[str]], None]) -> None:
    arguments = sys.argv[1:]
    if {"-h", "--help"} & set(arguments):
        print(f"{about}\n\nArguments, as key=value, with their defaults:\n{help_text(schema)}")
        return
    try:
        work(load(schema, arguments), arguments)
    except (InputError, ClusterError) as error:
        _fail(str(error))
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except KeyboardInterrupt:
        leave(128 + signal.SIGINT)
    leave(0)


def _fail(message: str) -> None:
    if not is_first():
        # Rank 0 nearly always knows the cause too. Once it has said so, the launcher ends this rank.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        time.sleep(FIRST_RANK_HEAD_START_S)
    print(f"error: {message}", file=sys.stderr)
    leave(1)
