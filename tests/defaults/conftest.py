"""What the tests of safe defaults share. Each test runs in its own `tmp_path`."""

import os
import subprocess
import sys
from pathlib import Path

import onnxruntime
import pytest
import torch

import harness
from harness.cli import main

CASES = """\
import torch
from harness import Case

torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(16, 16), torch.nn.Tanh()).eval()
net = Case(model, (torch.randn(2, 16),), name="net")
"""
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "a", "of", "and", "to", "."]


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setenv("PYTHONPATH", str(Path(harness.__file__).parents[1]), os.pathsep)


@pytest.fixture
def command():
    """The command's exit code, from this process."""

    def run(*words):
        try:
            return main([*map(str, words)])
        except SystemExit as stop:
            return stop.code

    return run


@pytest.fixture
def process():
    """The command in a process of its own."""

    def run(*words):
        line = [sys.executable, "-m", "harness.cli", *map(str, words)]
        return subprocess.run(line, capture_output=True, text=True, timeout=300, check=False)

    return run


@pytest.fixture
def cases(tmp_path):
    """`cases.py`, with one small and healthy case called `net`."""
    (path := tmp_path / "cases.py").write_text(CASES)
    return path


@pytest.fixture
def run_file():
    """A file's first output, with nothing but onnxruntime."""

    def run(path, *inputs):
        session = onnxruntime.InferenceSession(str(path), providers=["CPUExecutionProvider"])
        names = [port.name for port in session.get_inputs()]
        feeds = {name: x.numpy() for name, x in zip(names, inputs, strict=False)}
        return torch.from_numpy(session.run(None, feeds)[0])

    return run


@pytest.fixture
def save_bert():
    """Saves a tiny BERT with its tokenizer in a folder, and returns the model."""
    transformers = pytest.importorskip("transformers")

    def save(folder, kind="BertForSequenceClassification"):
        config = transformers.BertConfig(
            vocab_size=len(WORDS),
            hidden_size=8,
            num_hidden_layers=1,
            num_attention_heads=2,
            intermediate_size=16,
            max_position_embeddings=128,
            initializer_range=0.5,
        )
        model = getattr(transformers, kind)(config).eval()
        model.save_pretrained(folder)
        vocabulary = {word: number for number, word in enumerate(WORDS)}
        transformers.BertTokenizer(vocab=vocabulary, model_max_length=128).save_pretrained(folder)
        return model

    return save
