"""A WSGI server on loopback, in threads, so that it answers while a test runs the CLI."""

import threading

from werkzeug.serving import WSGIRequestHandler, make_server


class _Quiet(WSGIRequestHandler):
    def log_request(self, *_):
        pass


class Server:
    """Serves a WSGI application on a free port."""

    def __init__(self, application):
        self._server = make_server("127.0.0.1", 0, application, True, request_handler=_Quiet)
        self.port = self._server.port
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()
