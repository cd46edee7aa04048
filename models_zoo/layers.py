"""Transformer parts that the vision and language cases share."""

import torch
from torch import Tensor, nn
from torch.nn import functional


def split_heads(x: Tensor, heads: int) -> Tensor:
    return x.reshape(x.shape[0], x.shape[1], heads, -1).transpose(1, 2)


def merge_heads(x: Tensor) -> Tensor:
    return x.transpose(1, 2).flatten(2)


def causal_mask(length: int) -> Tensor:
    positions = torch.arange(length)
    return positions[None, :] <= positions[:, None]


class Attention(nn.Module):
    def __init__(self, width: int, heads: int = 2) -> None:
        super().__init__()
        self.heads = heads
        self.query = nn.Linear(width, width)
        self.key = nn.Linear(width, width)
        self.value = nn.Linear(width, width)
        self.out = nn.Linear(width, width)

    def forward(self, x: Tensor, context: Tensor, mask: Tensor | None = None) -> Tensor:
        query, key, value = (
            split_heads(y, self.heads)
            for y in (self.query(x), self.key(context), self.value(context))
        )
        return self.out(
            merge_heads(functional.scaled_dot_product_attention(query, key, value, mask))
        )


class Block(nn.Module):
    """Self-attention and an MLP, with the norms before them (GPT, ViT) or after (BERT)."""

    def __init__(self, width: int, norm_first: bool, eps: float = 1e-5) -> None:
        super().__init__()
        self.norm_first = norm_first
        self.attention = Attention(width)
        self.mlp = nn.Sequential(
            nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width)
        )
        self.attention_norm = nn.LayerNorm(width, eps)
        self.mlp_norm = nn.LayerNorm(width, eps)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        if self.norm_first:
            normed = self.attention_norm(x)
            x = x + self.attention(normed, normed, mask)
            return x + self.mlp(self.mlp_norm(x))
        x = self.attention_norm(x + self.attention(x, x, mask))
        return self.mlp_norm(x + self.mlp(x))
