"""The supervisor's loop. It answers every system call, also after its tracker has failed."""

import _socket
import errno
import marshal
import os
import select
import struct
import sys
import time

from .guard import Guard
from .operations import Operation, decode_operation
from .overlay_tracker import OverlayTracker
from .seccomp import Listener, Notification
from .write_tracker import WriteTracker

_STDIN = 0
_EXIT_TIMEOUT_SECONDS = 0.5
_EVENT_BATCH_MILLISECONDS = 2
_POLL_TIMEOUT_MILLISECONDS = 100  # The tracker also expires its predictions over time.
_RECORD_BATCH_SIZE = 1000


class _Server:
    def __init__(
        self, tracker: WriteTracker | OverlayTracker, listener: Listener, guard: Guard
    ) -> None:
        self._guard = guard
        self.incomplete_reason = ""
        self._tracker = tracker
        self._listener = listener

    def serve_until_eof(self) -> None:
        """Return once standard input is closed and the command's processes have exited."""
        listener, events = self._listener.descriptor, self._tracker.event_descriptor
        poller, listener_poller = select.poll(), select.poll()
        listener_poller.register(listener, select.POLLIN)
        for descriptor in (_STDIN, listener, events, self._guard.event_descriptor):
            if descriptor is not None:
                poller.register(descriptor, select.POLLIN)
        is_running, deadline = True, None
        while deadline is None or (is_running and time.monotonic() < deadline):
            ready = dict(poller.poll(_POLL_TIMEOUT_MILLISECONDS))
            if self._guard.event_descriptor in ready:
                self._guard.check_mounts()
            if events in ready and listener not in ready:
                # Without a delay, every `write` of the command would wake this process.
                ready.update(listener_poller.poll(_EVENT_BATCH_MILLISECONDS))
            if ready.get(listener, 0) & select.POLLIN:
                if notification := self._listener.receive_notification():
                    self._serve_notification(notification)
            elif listener in ready:
                is_running = False
                poller.unregister(listener)
                listener_poller.unregister(listener)
            else:
                self._update_tracker(None)
            if events is not None and self.incomplete_reason:
                poller.unregister(events)
                events = None
            if _STDIN in ready:
                poller.unregister(_STDIN)
                deadline = time.monotonic() + _EXIT_TIMEOUT_SECONDS

    def _serve_notification(self, notification: Notification) -> None:
        self._update_tracker(None)
        operation = self._decode_notification(notification)
        code = self._guard.check_operation(operation, notification) if operation else 0
        if code or not self._guard.check_mounts():
            self._listener.fail_syscall(notification, code or errno.EPERM)
            return
        if operation:
            self._update_tracker(operation)
        if not self._listener.resume_syscall(notification) and operation:
            self._tracker.cancel_operation(operation)

    def _decode_notification(self, notification: Notification) -> Operation | None:
        if not notification.name:
            self.incomplete_reason = self.incomplete_reason or "the command ran a 32-bit program"
            return None
        try:
            # A tracker that has failed no longer updates its directories.
            directories = () if self.incomplete_reason else self._tracker.directories
            return decode_operation(notification, directories)
        except Exception as error:
            self.incomplete_reason = self.incomplete_reason or _describe_error(error)
            return None

    def _update_tracker(self, operation: Operation | None) -> None:
        """Pass `operation` to the tracker, or without one, the queued events."""
        if self.incomplete_reason:
            return
        try:
            if operation:
                self._tracker.handle_operation(operation)
            else:
                self._tracker.process_events()
        except Exception as error:
            self.incomplete_reason = _describe_error(error)


def _describe_error(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return f"the supervisor failed: {error!r}"


def _receive_listener(connection: _socket.socket) -> tuple[Listener, Guard] | None:
    """Return None if no command was started. Raise `OSError` if it runs without a filter."""
    connection.send(b"\0")
    try:
        message, ancillary_data, _, _ = connection.recvmsg(8192, _socket.CMSG_SPACE(4))
    except ConnectionResetError:
        return None
    if ancillary_data:
        process_id, _, rules_path = os.fsdecode(message).partition(" ")
        listener = Listener(struct.unpack("i", ancillary_data[0][2])[0])
        return listener, Guard(rules_path, int(process_id))
    if message:
        raise OSError(0, message.decode())
    return None


def main() -> None:
    """Take the launcher's socket descriptor, the workspace, and an overlay's upper directory.

    Write marshalled lists of records to standard output, then the reason why they are incomplete.
    """
    descriptor, root, *upper_directory = sys.argv[1:]
    records: list[tuple[object, ...]] = []
    incomplete_reason = ""
    try:
        tracker = OverlayTracker(root, *upper_directory) if upper_directory else WriteTracker(root)
        if received := _receive_listener(_socket.socket(fileno=int(descriptor))):
            listener, guard = received
            server = _Server(tracker, listener, guard)
            server.serve_until_eof()
            os.close(listener.descriptor)
            incomplete_reason = server.incomplete_reason
            records = [] if incomplete_reason else tracker.build_records()
    except BrokenPipeError:  # The engine closed the socket without starting a command.
        pass
    except Exception as error:
        incomplete_reason = _describe_error(error)
    for start in range(0, len(records), _RECORD_BATCH_SIZE):
        marshal.dump(records[start : start + _RECORD_BATCH_SIZE], sys.stdout.buffer)
    marshal.dump(incomplete_reason, sys.stdout.buffer)
    sys.stdout.flush()
    os._exit(0)  # Skips the deallocation of the tracker's tables.


if __name__ == "__main__":
    main()
