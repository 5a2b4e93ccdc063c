"""The command line's entry point: it turns failures into one line and an exit status."""

import _thread
import json
import os
import sys
import threading
from typing import NoReturn

import typer

import labctl
from labctl.commands import analysis, records, research, routines, setup
from labctl_data.errors import BadInput, JobFailed

_INTERRUPTED = 130
app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False, help=labctl.__doc__)
for _subject in (setup, routines, records, analysis, research):
    app.add_typer(_subject.app)


def _fail(message: object, status: int) -> NoReturn:
    line = " ".join(str(message).split())
    print(f"labctl: {line}", file=sys.stderr)
    if "--json" in sys.argv:
        print(json.dumps({"failure": line}))
    sys.exit(status)


def _interrupt_again(lost: "sys.UnraisableHookArgs") -> None:
    """Python drops a Ctrl-C or SIGTERM that lands in a garbage-collector callback, and JAX has one."""
    if lost.exc_type is KeyboardInterrupt:
        threading.Timer(0.01, _thread.interrupt_main).start()
    elif isinstance(ending := lost.exc_value, SystemExit) and isinstance(ending.code, int) and ending.code > 128:
        threading.Timer(0.01, _thread.interrupt_main, [ending.code - 128]).start()
    else:
        sys.__unraisablehook__(lost)


def main() -> None:
    sys.unraisablehook = _interrupt_again
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the matrices are tiny, and idle threads spin
    try:
        status = app(sys.argv[1:] or ["--help"], prog_name="labctl", standalone_mode=False)
    except SystemExit as ending:
        if not (isinstance(ending.code, int) and ending.code > 128):
            raise
        _fail("stopped by a signal", ending.code)
    except BadInput as error:
        _fail(error, 2)
    except (JobFailed, OSError) as error:
        _fail(error, 1)
    except Exception as error:
        if not hasattr(error, "format_message"):  # typer's usage errors have no public base class
            raise
        _fail(error.format_message(), 2)
    if status == _INTERRUPTED:
        _fail("interrupted", status)
    sys.exit(status)
