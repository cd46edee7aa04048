import torch

from harness import Case, verify


class Settings:
    def __init__(self):
        self.window, self.gain = 4, torch.tensor(2.0)

    def __getattribute__(self, name):
        if name == "window":
            raise RuntimeError("window differs from layer to layer")
        return super().__getattribute__(name)


class Scales(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.config = Settings()

    def forward(self, x):
        return x * self.config.gain


def test_an_attribute_that_refuses_to_be_read_is_no_obstacle():
    assert verify(Case(Scales, (torch.randn(2, 3),)), examples=4).ok
