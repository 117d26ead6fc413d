"""The signals that stop a command: Ctrl+C, `kill`, and closing the terminal."""

import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn
lazy import asyncio


def install_interrupt_handlers() -> None:
    """Make each stop signal raise `KeyboardInterrupt`.

    Unlike asyncio's handlers, this also interrupts blocking work, such as a read of standard input.
    """
    for signal_number in _list_stop_signals():
        signal.signal(signal_number, _raise_keyboard_interrupt)


def install_stop_handlers(stop: Callable[[], object]) -> None:
    """Make each stop signal call `stop` on the running event loop."""
    with suppress(NotImplementedError):  # On Windows, Ctrl+C cancels the whole command instead.
        for signal_number in _list_stop_signals():
            asyncio.get_running_loop().add_signal_handler(signal_number, stop)


def _list_stop_signals() -> list[signal.Signals]:
    signals = [signal.SIGINT, signal.SIGTERM]
    # `nohup` starts a command with SIGHUP ignored, so that it outlives its terminal.
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signals.append(signal.SIGHUP)
    return signals


def _raise_keyboard_interrupt(*_: object) -> NoReturn:
    raise KeyboardInterrupt
