"""The `moorage` command: finds the subcommand, and turns every error into words and a status."""

import os
import sys
from collections.abc import Callable, Sequence

from cyclopts import App, CycloptsError, Parameter

from moorage.cli.advise import advise
from moorage.cli.doctor import doctor
from moorage.cli.options import DASH, refuse_dash
from moorage.cli.plan import plan
from moorage.cli.run import run
from moorage.cli.score import score
from moorage.cli.simulate import simulate
from moorage.cli.status import Status, tell
from moorage.model.errors import EngineError, InputError


def _version() -> str:
    from importlib.metadata import version

    return version("moorage")


app = App(
    name="moorage",
    help="A scheduler for clusters that services, batch jobs and workflows share.",
    version=_version,
    default_parameter=Parameter(negative=(), validator=refuse_dash),
    result_action="return_value",
    exit_on_error=False,
    print_error=False,
)
_COMMANDS: Sequence[Callable[..., Status]] = (run, plan, simulate, score, advise, doctor)
for position, command in enumerate(_COMMANDS):
    app.command(command, sort_key=position)


def main(arguments: Sequence[str] | None = None) -> int:
    words = sys.argv[1:] if arguments is None else arguments
    try:
        status = app([DASH if word == "-" else word for word in words])
        sys.stdout.flush()
    except CycloptsError as error:
        return _fail(f"{str(error).replace(DASH, '-')}\nSee `moorage --help`.", Status.BAD_INPUT)
    except InputError as error:
        return _fail(str(error), Status.BAD_INPUT)
    except EngineError as error:
        return _fail(str(error), Status.UNREACHABLE)
    except KeyboardInterrupt:
        return _fail("Interrupted.", Status.INTERRUPTED)
    except BrokenPipeError:
        # Python flushes once more as it exits, and would complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return Status.BROKEN_PIPE
    except Exception as error:
        if os.environ.get("MOORAGE_DEBUG"):
            raise
        advice = "This is a fault in moorage. MOORAGE_DEBUG=1 shows where it happened."
        return _fail(f"{type(error).__name__}: {error}\n{advice}", Status.OWN_FAULT)
    return int(status or Status.DONE)


def _fail(message: str, status: Status) -> int:
    tell(message)
    return status
