import torch
from torch import nn


class Classifier(nn.Module):
    """Scores a padded batch of token ids as negative, neutral or positive."""

    def __init__(self, words=100, width=16):
        super().__init__()
        self.embed = nn.Embedding(words, width)
        self.head = nn.Linear(width, 3)

    def forward(self, ids, mask):
        weights = mask.unsqueeze(-1).float()
        mean = (self.embed(ids) * weights).sum(1) / weights.sum(1).clamp(min=1)
        return self.head(torch.tanh(mean))


class Mood(nn.Module):
    """A running mean of the scores of a conversation."""

    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.zeros(3))

    def forward(self, scores):
        self.mean.mul_(0.9).add_(0.1 * scores)
        return self.mean.softmax(0)
