"""A loopback server that serves files over HTTP, and as path-style S3, and misbehaves on request."""

import hashlib
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


class Server(ThreadingHTTPServer):
    """`faults[path]` is used up one GET at a time: a status, "cut" halfway, or "no ranges"."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files, self.faults, self.gets = {}, defaultdict(list), []


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path, start, stop = unquote(urlsplit(self.path).path), 0, None
        if wanted := self.headers["Range"]:
            first, last = wanted.removeprefix("bytes=").split("-")
            start, stop = int(first), int(last) + 1 if last else None
        fault = None
        if self.command == "GET":
            self.server.gets.append((path, start))
            fault = self.server.faults[path].pop(0) if self.server.faults[path] else None
        content = self.server.files.get(path)
        if content is None or isinstance(fault, int) or start >= len(content) > 0:
            return self.reply(404 if content is None else fault or 416, b"", {"Retry-After": "1"})
        headers = {"ETag": f'"{hashlib.md5(content).hexdigest()}"', "X-Repo-Commit": "c" * 40}
        if not wanted or fault == "no ranges":
            return self.reply(200, content, headers, fault == "cut")
        part = content[start:stop]
        headers["Content-Range"] = f"bytes {start}-{start + len(part) - 1}/{len(content)}"
        return self.reply(206, part, headers, fault == "cut")

    do_HEAD = do_POST = do_GET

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
