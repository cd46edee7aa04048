"""Hugging Face models: a checkpoint with gaps, and a hub on loopback that fails or has versions."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

transformers = pytest.importorskip("transformers")


@pytest.fixture
def incomplete(save_bert):
    save_bert("incomplete")
    weights = load_file(file := "incomplete/model.safetensors")
    del weights["bert.encoder.layer.0.output.dense.weight"]
    save_file(weights, file, {"format": "pt"})
    return "hf:./incomplete"


def test_export_ships_no_made_up_weight(incomplete, command):
    """`export` a folder whose checkpoint lacks a weight."""
    code = command("export", incomplete, "model.onnx")
    assert not Path("model.onnx").exists()
    assert code != 0


def test_fix_ships_no_made_up_weight(incomplete, command):
    """`fix` a folder whose checkpoint lacks a weight."""
    code = command("fix", incomplete, "model.onnx", "--examples=2")
    assert not Path("model.onnx").exists()
    assert code != 0


class Hub(BaseHTTPRequestHandler):
    """Serves `org/tiny` from a folder for each revision, and answers 500 for `broken` files."""

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def do_HEAD(self):
        status, body, headers = self.answer(self.path.partition("?")[0])
        self.send_response(status)
        headers |= {"Content-Length": len(body), "ETag": f'"{digest(body)}"'}
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        return body

    def answer(self, path):
        folders = self.server.revisions
        commits = {name: digest(name.encode()) for name in folders}
        names = {**{name: name for name in folders}, **{v: k for k, v in commits.items()}}
        match path.strip("/").split("/"):
            case ["org", "tiny", "resolve", revision, *parts] if revision in names:
                file = folders[names[revision]].joinpath(*parts)
                headers = {"X-Repo-Commit": commits[names[revision]]}
                if file.name in self.server.broken:
                    self.server.failures += 1
                    return 500, b"", {}
                if file.is_file():
                    return 200, file.read_bytes(), headers
                return 404, b"", headers | {"X-Error-Code": "EntryNotFound"}
            case ["api", "models", "org", "tiny", "tree", revision] if revision in names:
                files = [
                    {"type": "file", "path": f.name, "size": f.stat().st_size, "oid": "0" * 40}
                    for f in folders[names[revision]].iterdir()
                ]
                return 200, json.dumps(files).encode(), {}
            case ["api", "models", "org", "tiny"]:
                return self.answer(f"{path}/revision/main")
            case ["api", "models", "org", "tiny", "revision", revision] if revision in names:
                files = [{"rfilename": f.name} for f in folders[names[revision]].iterdir()]
                about = {"id": "org/tiny", "sha": commits[names[revision]], "siblings": files}
                return 200, json.dumps(about).encode(), {}
        return 404, b"", {"X-Error-Code": "EntryNotFound"}

    def log_message(self, *_):
        pass


def digest(data):
    return hashlib.sha1(data).hexdigest()


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Only a new process reads these variables."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.revisions, server.broken, server.failures = {}, set(), 0
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hf" / "hub"))
        monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
        monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        for name in ("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"):
            monkeypatch.delenv(name, raising=False)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def save_resnet(folder):
    """It takes pictures of any size, and its preprocessor says 32."""
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[4], depths=[1])
    model = transformers.ResNetForImageClassification(config).eval()
    model.save_pretrained(folder)
    settings = {"size": {"height": 32, "width": 32}}
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))
    return model


def assert_is_the_model(run_file, model):
    x = torch.randn(2, 3, 32, 32)
    torch.testing.assert_close(run_file("model.onnx", x), model(x).logits.detach())


def test_a_server_error_is_no_missing_file(hub, tmp_path, process, run_file):
    """The hub answers 500 for preprocessor_config.json."""
    model = save_resnet(hub.revisions.setdefault("main", tmp_path / "main"))
    hub.broken.add("preprocessor_config.json")
    done = process("export", "hf:org/tiny", "model.onnx")
    assert hub.failures, done.stderr
    assert "Traceback" not in done.stderr
    if done.returncode == 0:
        assert_is_the_model(run_file, model)


def test_a_revision_can_be_named(hub, tmp_path, process, run_file):
    """`export hf:org/tiny@v2`."""
    save_resnet(hub.revisions.setdefault("main", tmp_path / "main"))
    model = save_resnet(hub.revisions.setdefault("v2", tmp_path / "v2"))
    done = process("export", "hf:org/tiny@v2", "model.onnx")
    assert done.returncode == 0, done.stderr
    assert_is_the_model(run_file, model)


def test_the_report_names_the_revision(hub, tmp_path, process):
    save_resnet(hub.revisions.setdefault("main", tmp_path / "main"))
    done = process("verify", "hf:org/tiny", "--examples=0", "--checks=export", "--json=r.json")
    assert done.returncode == 0, done.stderr
    assert digest(b"main") in Path("r.json").read_text()


def test_a_missing_weight_that_no_output_reads_is_no_obstacle(command):
    config = transformers.Wav2Vec2Config(
        **{"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2},
        **{"intermediate_size": 8, "num_conv_pos_embeddings": 4},
        **{"conv_dim": [4], "conv_kernel": [64], "conv_stride": [256]},
        num_conv_pos_embedding_groups=2,
    )
    transformers.Wav2Vec2ForCTC(config).save_pretrained("speech")
    transformers.Wav2Vec2FeatureExtractor().save_pretrained("speech")
    weights = load_file(file := "speech/model.safetensors")
    del weights["wav2vec2.masked_spec_embed"]
    save_file(weights, file, {"format": "pt"})
    assert command("export", "hf:./speech", "model.onnx") == 0
