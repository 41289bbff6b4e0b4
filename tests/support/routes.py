"""The routes of a NATS cluster, relayed through this process so that a test can cut them."""

import contextlib
import socket
import threading


class Route:
    """From one server to another. `target` gives the port that the other listens on, or None.

    A cut is silent, as when a switch fails: nothing is closed, and nothing arrives.
    """

    def __init__(self, target):
        self._target = target
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self._sockets = []
        self._is_cut = False
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        self._is_cut = True

    def mend(self):
        """What was sent during the cut is gone, so its connections must start afresh."""
        if self._is_cut:
            self._hang_up(*self._sockets)
        self._is_cut = False

    def close(self):
        self._hang_up(self._listener, *self._sockets)

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near = self._listener.accept()[0]
                self._sockets.append(near)
                try:
                    if self._is_cut or not (port := self._target()):
                        raise ConnectionRefusedError
                    far = socket.create_connection(("127.0.0.1", port))
                except OSError:
                    self._hang_up(near)
                    continue
                self._sockets.append(far)
                for ends in ((near, far), (far, near)):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._relay, args=ends, daemon=True).start()

    def _relay(self, source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 20):
                if not self._is_cut:
                    sink.sendall(data)
        self._hang_up(source, sink)

    @staticmethod
    def _hang_up(*sockets):
        for one in sockets:
            with contextlib.suppress(OSError):
                one.shutdown(socket.SHUT_RDWR)
            one.close()
