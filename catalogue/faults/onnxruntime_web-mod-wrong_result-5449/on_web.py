"""Runs an ONNX file on onnxruntime-web: WebAssembly in Node, or WebGPU in headless Chromium.

Either runs on_web.mjs, which fetches its work from a server on this machine's loopback address.
"""

from __future__ import annotations

import json
import os
import queue
import secrets
import shutil
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import numpy as np

_SCRIPT = Path(__file__).with_suffix(".mjs")
_BROWSERS = "chromium", "chromium-browser", "google-chrome", "chrome"
_QUIET = (
    *("--headless", "--no-first-run", "--disable-background-networking", "--disable-sync"),
    *("--disable-component-update", "--disable-quic", "--no-proxy-server"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)
_PAGE = b'<script type="module" src="on_web.mjs"></script>'
_TYPES = {".mjs": "text/javascript", ".wasm": "application/wasm", "": "text/html"}
# However this process ends, its pipe closes, which ends the program and removes its folder.
_TIED = 'exec 3<&0; (read _ <&3; kill $$; sleep 1; rm -rf "$0") & exec "$@"'


def _package() -> Path:
    home = Path(os.environ.get("ONNX_PARITY_HOME") or Path.home() / ".onnx-parity")
    places = [
        *filter(None, os.environ.get("NODE_PATH", "").split(os.pathsep)),
        home / "node_modules",
    ]
    for place in places:
        if (package := Path(str(place), "onnxruntime-web")).is_dir():
            return package.absolute()
    raise LookupError(
        f"onnxruntime-web is not installed: npm install --prefix {home} onnxruntime-web"
    )


def version() -> str:
    return str(json.loads((_package() / "package.json").read_bytes())["version"])


class _WebRequest(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True
    server: _WebHost

    def do_GET(self) -> None:
        """Only the files that were offered, by name."""
        found = self.server.files.get(self._name())
        self._reply(found.read_bytes() if isinstance(found, Path) else found)

    def do_POST(self) -> None:
        """The result of one piece of work. The answer is the next piece."""
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self._name() != "work":
            return self._reply(None)
        if body:
            self.server.results.put(body)
        with suppress(queue.Empty):
            return self._reply(self.server.work.get(timeout=60))
        return self._reply(b"")

    def _name(self) -> str:
        _, key, name = (*self.path.split("/", 2), "")[:3]
        return name if secrets.compare_digest(key, self.server.key) else ""

    def _reply(self, body: bytes | None) -> None:
        self.send_response(404 if body is None else 200)
        self.send_header("Content-Length", str(len(body or b"")))
        self.send_header("Content-Type", _TYPES.get(Path(self.path).suffix, "text/html"))
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        self.wfile.write(body or b"")

    def log_message(self, format: str, *args: Any) -> None:
        pass


class _WebHost(ThreadingHTTPServer):
    """One Node or one browser, which serves file after file."""

    def __init__(self, device: str) -> None:
        package = _package()
        names = ("node",) if device == "wasm" else _BROWSERS
        if not (program := next(filter(None, map(shutil.which, names)), None)):
            raise LookupError(f"onnxruntime-web on {device} needs {names[0]} on the PATH")
        super().__init__(("127.0.0.1", 0), _WebRequest)
        self.key = secrets.token_hex(16)
        self.work, self.results = queue.Queue[bytes](), queue.Queue[bytes]()
        self.files: dict[str, Path | bytes] = {p.name: p for p in (package / "dist").iterdir()}
        self.files |= {"page": _PAGE, _SCRIPT.name: _SCRIPT}
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        url, folder = f"http://127.0.0.1:{self.server_port}/{self.key}/", tempfile.mkdtemp()
        if device == "wasm":
            command = [program, str(_SCRIPT), url, (package / "dist/ort.node.min.mjs").as_uri()]
        else:
            command = [program, *_QUIET, "--enable-unsafe-webgpu", f"--user-data-dir={folder}"]
            command += ["--no-sandbox"] * (os.geteuid() == 0) + [f"{url}page"]
        self.process = subprocess.Popen(
            ["sh", "-c", _TIED, folder, *command], stdin=subprocess.PIPE, stdout=sys.stderr
        )
        self._answer()

    def ask(self, header: dict[str, Any], feeds: dict[str, Any]) -> tuple[dict[str, Any], Any]:
        """A message is a line of JSON, and then the bytes of its tensors."""
        layout = [(name, a.dtype.name, a.shape, a.nbytes) for name, a in feeds.items()]
        line = json.dumps({**header, "tensors": layout}).encode()
        self.work.put(b"".join([line, b"\n", *(array.tobytes() for array in feeds.values())]))
        return self._answer()

    def _answer(self) -> tuple[dict[str, Any], Any]:
        while True:
            with suppress(queue.Empty):
                line, _, data = self.results.get(timeout=0.2).partition(b"\n")
                break
            if self.process.poll() is not None:
                line = json.dumps({"error": "its process has ended", "isFatal": True}).encode()
                break
        reply = json.loads(line)
        if reply.get("isFatal") or "misuse" in reply:
            self._end()
        if "misuse" in reply:
            raise LookupError(reply["misuse"])
        if "error" in reply:
            raise RuntimeError(reply["error"])
        return reply, data

    def _end(self) -> None:
        assert self.process.stdin is not None
        self.process.stdin.close()
        self.process.wait()
        self.shutdown()
        self.server_close()


_hosts: dict[str, _WebHost] = {}


class WebSession:
    threads = 1

    def __init__(
        self, path: str, outputs: list[str], device: str, options: dict[str, str], threads: int
    ) -> None:
        import onnx

        if (host := _hosts.get(device)) is None or host.process.poll() is not None:
            host = _hosts[device] = _WebHost(device)
        stored = onnx.external_data_helper._get_all_tensors(
            onnx.load(path, load_external_data=False)
        )
        beside = sorted({e.value for t in stored for e in t.external_data if e.key == "location"})
        for number, file in enumerate([Path(path).name, *beside]):
            if Path(file).is_absolute() or ".." in Path(file).parts:
                raise RuntimeError(f"its weights in {file} lie outside its folder")
            host.files[f"file{number}"] = Path(path).parent / file
        self._host, self._outputs = host, outputs
        host.ask({"do": "load", "beside": beside, "device": device, "options": options}, {})

    def _run(self, feeds: dict[str, Any], count: int) -> tuple[dict[str, Any], Any]:
        return self._host.ask({"do": "run", "outputs": self._outputs, "count": count}, feeds)

    def run(self, feeds: dict[str, Any]) -> list[Any]:
        reply, data = self._run(feeds, 1)
        results, start = [], 0
        for _, dtype, shape, size in reply["tensors"]:
            results.append(np.frombuffer(data[start : start + size], dtype).reshape(shape))
            start += size
        return results

    def timed(self, feeds: dict[str, Any], count: int) -> list[float]:
        return list(self._run(feeds, count)[0]["seconds"])


load = WebSession
