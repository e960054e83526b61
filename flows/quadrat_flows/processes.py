"""Child processes that receive no terminal signal, so that their parent decides the order in which they stop."""

import os
import subprocess
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psutil


@contextmanager
def start_child_module(module: str, *arguments: str, **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    """Run `module`, which calls `exit_with_parent`, in a new session. It is killed with its descendants on exit."""
    command = [sys.executable, "-m", module, *arguments]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            kill_processes(list_process_tree(process))


def exit_with_parent() -> None:
    """Kill this process and its descendants when standard input closes, as it does if the parent is killed."""

    def wait_for_parent() -> None:
        os.read(sys.stdin.fileno(), 1)
        exit_process_tree(1)

    threading.Thread(target=wait_for_parent, daemon=True).start()


def exit_process_tree(exit_code: int) -> None:
    """Kill this process's descendants, and exit without waiting for its threads."""
    kill_processes(psutil.Process().children(recursive=True))
    os._exit(exit_code)


def list_process_tree(process: subprocess.Popen[bytes]) -> list[psutil.Process]:
    """Return `process` and then its descendants, or an empty list if it has exited."""
    if process.poll() is not None:
        return []
    root = psutil.Process(process.pid)
    return [root, *root.children(recursive=True)]


def kill_processes(processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
