"""Models come from a mirror of the hub that has no /tree route, on a local server."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from rlvr.model import open_model
from rlvr.notices import UserError
from rlvr.settings.fields import ModelSettings

NAME, COMMIT = "owner/tiny", "c0" * 20


class Mirror(BaseHTTPRequestHandler):
    def do_GET(self):
        files, path = self.server.files, self.path.partition("?")[0]
        if "/tree/" in path:
            self.answer(self.server.tree_status)
        elif NAME not in path:
            self.answer(404, headers={"X-Error-Code": "RepoNotFound"})
        elif any(word in path for word in self.server.refused):
            self.answer(403)
        elif path.startswith("/api/"):
            record = {"id": NAME, "sha": COMMIT, "siblings": [{"rfilename": name} for name in files]}
            self.answer(200, json.dumps(record).encode())
        else:
            body = files[path.split("/", 5)[5]]
            self.answer(200, body, {"X-Repo-Commit": COMMIT, "ETag": hashlib.sha256(body).hexdigest()})

    do_HEAD = do_GET

    def answer(self, status, body=b"", headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def mirror(random_model, tmp_path, monkeypatch):
    from huggingface_hub import constants, hf_api

    server = ThreadingHTTPServer(("127.0.0.1", 0), Mirror)
    server.files = {path.name: path.read_bytes() for path in random_model.iterdir()}
    server.files |= {"pytorch_model.bin": b"unused", "onnx/config.json": b"{}"}
    server.tree_status, server.refused = 404, []
    address = f"http://127.0.0.1:{server.server_port}"
    monkeypatch.setattr(constants, "ENDPOINT", address)
    monkeypatch.setattr(hf_api.api, "endpoint", address)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def held(model):
    return {path.name for path in model.folder.iterdir()}


@pytest.mark.parametrize("status", [401, 403, 404])
def test_an_uncached_model_is_fetched_by_file_name_and_its_weights_last(status, mirror, random_model):
    mirror.tree_status = status
    model = open_model(ModelSettings(model=NAME))
    assert model.revision == COMMIT
    assert "model.safetensors" not in held(model)
    assert model.weights == str(model.folder)
    assert held(model) == {path.name for path in random_model.iterdir()}


@pytest.mark.parametrize("refused", [[], ["/resolve/"], ["/api/", "/resolve/"]])
def test_a_cached_model_opens_whatever_the_mirror_refuses(refused, mirror):
    weights = open_model(ModelSettings(model=NAME)).weights
    mirror.files["notes.txt"] = b"a file that another program had no need to cache"
    mirror.refused = refused
    assert open_model(ModelSettings(model=NAME)).weights == weights


def test_refused_weights_are_blamed_on_the_mirror(mirror):
    mirror.refused = ["safetensors"]
    model = open_model(ModelSettings(model=NAME))
    with pytest.raises(UserError, match=r"127\.0\.0\.1.* refused it, and the cache does not hold all of it"):
        _ = model.weights


def test_a_wrong_name_is_called_one(mirror):
    with pytest.raises(UserError, match="no such model"):
        open_model(ModelSettings(model="owner/absent"))
