"""A loopback server that serves files over HTTP, and as path-style S3, and misbehaves on request."""

import hashlib
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


class Server(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        # Path -> content.
        self.files = {}
        # Path -> what goes wrong on its next GETs, one each: a status, "cut" halfway, or "no ranges".
        self.faults = defaultdict(list)
        # The path and the first byte wanted of each GET so far.
        self.gets = []


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = unquote(urlsplit(self.path).path)
        start, stop = self.byte_range()
        fault = None
        if self.command == "GET":
            self.server.gets.append((path, start))
            if self.server.faults[path]:
                fault = self.server.faults[path].pop(0)

        content = self.server.files.get(path)
        if content is None:
            return self.refuse(404)
        if isinstance(fault, int):
            return self.refuse(fault)
        if content and start >= len(content):
            return self.refuse(416)

        headers = {"ETag": f'"{hashlib.md5(content).hexdigest()}"', "X-Repo-Commit": "c" * 40}
        if not self.headers["Range"] or fault == "no ranges":
            return self.reply(200, content, headers, is_cut=fault == "cut")
        part = content[start:stop]
        headers["Content-Range"] = f"bytes {start}-{start + len(part) - 1}/{len(content)}"
        return self.reply(206, part, headers, is_cut=fault == "cut")

    do_HEAD = do_POST = do_GET

    def byte_range(self):
        """The start and stop of the slice that the request wants."""
        if not self.headers["Range"]:
            return 0, None
        first, last = self.headers["Range"].removeprefix("bytes=").split("-")
        return int(first), int(last) + 1 if last else None

    def refuse(self, status):
        self.reply(status, b"", {"Retry-After": "1"})

    def reply(self, status, body, headers, is_cut=False):
        self.rfile.read(int(self.headers["Content-Length"] or 0))
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body[: len(body) // 2] if is_cut else body)

    def log_message(self, *_):
        pass
