"""Small but real language architectures."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from models_zoo.layers import Attention, Block, causal_mask, merge_heads, split_heads
from models_zoo.shelf import Shelf

CASES = Shelf(__name__)
_VOCABULARY, _WIDTH = 50, 16
_TOKENS = {0: "batch", 1: "length"}


class _Embeddings(nn.Module):
    def __init__(self, vocabulary: int = _VOCABULARY) -> None:
        super().__init__()
        self.tokens = nn.Embedding(vocabulary, _WIDTH)
        self.positions = nn.Embedding(32, _WIDTH)

    def forward(self, ids: Tensor) -> Tensor:
        return self.tokens(ids) + self.positions(torch.arange(ids.shape[1]))


@CASES.add(
    CASES.ids(_VOCABULARY, 2, 7),
    (torch.arange(7) < torch.tensor([[7], [4]])).long(),
    dynamic_shapes=(_TOKENS, _TOKENS),
)
class BertEncoder(nn.Module):
    """A padding mask, a LayerNorm epsilon of 1e-12, and a pooled second output."""

    def __init__(self) -> None:
        super().__init__()
        self.embeddings = _Embeddings()
        self.norm = nn.LayerNorm(_WIDTH, 1e-12)
        self.blocks = nn.ModuleList(Block(_WIDTH, norm_first=False, eps=1e-12) for _ in range(2))
        self.pooler = nn.Linear(_WIDTH, _WIDTH)

    def forward(self, ids: Tensor, mask: Tensor) -> dict[str, Tensor]:
        additive = (1.0 - mask[:, None, None, :].float()) * torch.finfo(torch.float32).min
        x = self.norm(self.embeddings(ids))
        for block in self.blocks:
            x = block(x, additive)
        return {"hidden": x, "pooled": self.pooler(x[:, 0]).tanh()}


@CASES.add(CASES.ids(600, 2, 7), dynamic_shapes=(_TOKENS,))
class GptDecoder(nn.Module):
    """A causal mask cut from a buffer, and a tied head too large for the optimizer to fold."""

    visible: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.embeddings = _Embeddings(600)
        self.blocks = nn.ModuleList(Block(_WIDTH, norm_first=True) for _ in range(2))
        self.norm = nn.LayerNorm(_WIDTH)
        self.head = nn.Linear(_WIDTH, 600, bias=False)
        self.head.weight = self.embeddings.tokens.weight
        self.register_buffer("visible", causal_mask(32), persistent=False)

    def forward(self, ids: Tensor) -> Tensor:
        x, length = self.embeddings(ids), ids.shape[1]
        for block in self.blocks:
            x = block(x, self.visible[:length, :length])
        return self.head(self.norm(x))


class _RmsNorm(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(_WIDTH))

    def forward(self, x: Tensor) -> Tensor:
        wide = x.float()
        return self.weight * (wide * torch.rsqrt(wide.pow(2).mean(-1, True) + 1e-6)).to(x.dtype)


def _rotate(x: Tensor, angles: Tensor) -> Tensor:
    return x * angles.cos() + torch.cat([-x[..., 2:], x[..., :2]], -1) * angles.sin()


class _LlamaBlock(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention_norm, self.mlp_norm = _RmsNorm(), _RmsNorm()
        self.query, self.out = (nn.Linear(_WIDTH, _WIDTH, bias=False) for _ in range(2))
        self.key, self.value = (nn.Linear(_WIDTH, _WIDTH // 2, bias=False) for _ in range(2))
        self.gate, self.up = (nn.Linear(_WIDTH, 24, bias=False) for _ in range(2))
        self.down = nn.Linear(24, _WIDTH, bias=False)

    def forward(self, x: Tensor, angles: Tensor) -> Tensor:
        y = self.attention_norm(x)
        query = _rotate(split_heads(self.query(y), 4), angles)
        key = _rotate(split_heads(self.key(y), 2), angles).repeat_interleave(2, 1)
        value = split_heads(self.value(y), 2).repeat_interleave(2, 1)
        attended = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.out(merge_heads(attended))
        y = self.mlp_norm(x)
        return x + self.down(functional.silu(self.gate(y)) * self.up(y))


@CASES.add(CASES.ids(_VOCABULARY, 2, 7), dynamic_shapes=(_TOKENS,))
class LlamaDecoder(nn.Module):
    """Rotary angles from a buffer that no checkpoint has, grouped keys, and float32 norms."""

    inv_freq: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(_VOCABULARY, _WIDTH)
        self.blocks = nn.ModuleList(_LlamaBlock() for _ in range(2))
        self.norm = _RmsNorm()
        self.head = nn.Linear(_WIDTH, _VOCABULARY, bias=False)
        self.register_buffer("inv_freq", 100.0 ** -(torch.arange(2) / 2), persistent=False)

    def forward(self, ids: Tensor) -> Tensor:
        half = torch.arange(ids.shape[1]).float()[:, None] * self.inv_freq
        x, angles = self.embed(ids), torch.cat([half, half], -1)
        for block in self.blocks:
            x = block(x, angles)
        return self.head(self.norm(x))


@CASES.add(
    CASES.ids(_VOCABULARY, 2, 7),
    CASES.ids(_VOCABULARY, 2, 4),
    dynamic_shapes=({0: "batch", 1: "source_length"}, {0: "batch", 1: "target_length"}),
)
class EncoderDecoder(nn.Module):
    """Cross-attention between two lengths that change on their own."""

    def __init__(self) -> None:
        super().__init__()
        self.embeddings = _Embeddings()
        self.encoder = Block(_WIDTH, norm_first=True)
        self.decoder = Block(_WIDTH, norm_first=True)
        self.cross = Attention(_WIDTH)
        self.head = nn.Linear(_WIDTH, _VOCABULARY)

    def forward(self, source: Tensor, target: Tensor) -> Tensor:
        memory = self.encoder(self.embeddings(source))
        x = self.decoder(self.embeddings(target), causal_mask(target.shape[1]))
        return self.head(x + self.cross(x, memory))


@CASES.add(CASES.floats(2, 5, 6))
def lstm() -> nn.Module:
    """ONNX orders the gates differently, so every weight is cut up and stored under a new name."""
    return nn.LSTM(6, 8, num_layers=2, bidirectional=True, batch_first=True)


@CASES.add(CASES.floats(5, 2, 6), dynamic_shapes=({0: "steps"},))
def lstm_dynamic_length() -> nn.Module:
    """A loop over a dynamic number of steps, which a trace may unroll."""
    return nn.LSTM(6, 8)
