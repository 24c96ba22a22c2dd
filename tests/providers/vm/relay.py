"""Passes TCP connections from one network namespace to another."""

import socket
import threading
from contextlib import suppress


class Relay:
    """Forwards each connection on `listener` to a socket that `connect` opens."""

    def __init__(self, listener, connect):
        self._listener = listener
        self._connect = connect
        self._open = {listener}
        _in_background(self._accept)

    def close(self):
        for each in list(self._open):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                caller, _ = self._listener.accept()
                self._open.add(caller)
                _in_background(self._serve, caller)

    def _serve(self, caller):
        with suppress(OSError), caller, self._connect() as callee:
            self._open.add(callee)
            replies = _in_background(_copy, callee, caller)
            _copy(caller, callee)
            replies.join()


def _copy(source, sink):
    with suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(1 << 16):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


def _in_background(work, *arguments):
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread
