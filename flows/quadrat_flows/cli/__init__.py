"""The `quadrat` command. Its modules import the library inside each command, so that `--help` does not wait."""

import atexit
import errno
import gc
import math
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import Any

import click

from quadrat.core.errors import QuadratError
from quadrat_flows.cli import assessment, data, preflight, service, study

SIGNAL_DEBOUNCE_SECONDS = 5


@contextmanager
def exit_on_signals() -> Iterator[None]:
    """Turn SIGTERM and SIGHUP into SystemExit, so that temporary files and child processes are cleaned up."""
    last_signal_time = -math.inf

    def raise_system_exit(signal_number: int, frame: object) -> None:
        nonlocal last_signal_time
        # A supervisor may signal both the process and its group, and the second signal must not abort the cleanup.
        if time.monotonic() - last_signal_time > SIGNAL_DEBOUNCE_SECONDS:
            last_signal_time = time.monotonic()
            raise SystemExit(128 + signal_number)

    with ExitStack() as stack:
        for signal_number in signal.Signals:
            # nohup ignores SIGHUP, and Windows does not have it.
            if signal_number.name in ("SIGTERM", "SIGHUP") and signal.getsignal(signal_number) == signal.SIG_DFL:
                signal.signal(signal_number, raise_system_exit)
                stack.callback(signal.signal, signal_number, signal.SIG_DFL)
        yield


def _wrap_callback(callback: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(callback)
    def run_command(**options: Any) -> Any:
        from quadrat.execution.process import use_process_settings

        with exit_on_signals(), use_process_settings():
            return callback(**options)

    return run_command


class CommandError(click.ClickException):
    exit_code = 2


class CommandGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except QuadratError as error:
            raise CommandError(str(error)) from None
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
            raise CommandError(
                "The disk is full. Free some space and run again: completed steps remain cached."
            ) from None


@click.group(cls=CommandGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="quadrat")
def main() -> None:
    """Map vegetation and land cover from one recipe. Start with `quadrat demo`."""
    # Collecting while the libraries load, and again at exit, would take a third of a short command's time.
    gc.set_threshold(100_000)
    atexit.register(_skip_final_collection)


def _skip_final_collection() -> None:
    # triton, which torch imports, prints every object of its own that is not collected as a leak.
    if "triton" not in sys.modules:
        gc.freeze()


for command in (
    study.demo,
    preflight.init,
    preflight.check,
    study.run,
    study.predict,
    data.features,
    data.stats,
    data.ingest,
    service.view,
    assessment.sample,
    assessment.estimate,
    assessment.change,
    service.runs,
    service.privatize,
    service.serve,
    service.reports,
    service.clean,
):
    command.callback = command.callback and _wrap_callback(command.callback)
    main.add_command(command)
