import torch


class Embedder(torch.nn.Linear):
    def forward(self, x):
        y = super().forward(x)
        return y / (y.norm(dim=1, keepdim=True) + 1e-8)


model = Embedder(8, 4, bias=False).eval()
torch.onnx.export(model, (torch.randn(3, 8),), "embedder.onnx", verbose=False)
