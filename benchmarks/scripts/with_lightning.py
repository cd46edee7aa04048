"""Lightning's `to_onnx`."""

import lightning
import torch


class Tagger(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.body, self.head = torch.nn.Conv1d(4, 8, 3), torch.nn.Linear(8, 3)

    def forward(self, signal):
        return self.head(self.body(signal).tanh().mean(-1))


Tagger().eval().to_onnx("tagger.onnx", torch.randn(2, 4, 16))
