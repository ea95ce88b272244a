"""GPT-2, a Llama, a BERT and a ResNet in plain PyTorch, for the benchmarks and the tests."""

import torch
from torch import nn
from torch.nn import functional as F


class Cache:
    """Room for the keys and values of each layer."""

    def __init__(self, model, batch, length):
        like, layers = model.words.weight, [block.attention for block in model.blocks]
        shape = batch, layers[0].shared_heads, length, layers[0].head_width
        self.layers = [(like.new_zeros(shape), like.new_zeros(shape)) for _ in layers]
        self.places = torch.arange(length, device=like.device)


class Attention(nn.Module):
    def __init__(self, width, heads, shared_heads, bias, dropout):
        super().__init__()
        self.heads, self.shared_heads, self.head_width = heads, shared_heads, width // heads
        self.inward = nn.Linear(width, (heads + 2 * shared_heads) * self.head_width, bias)
        self.outward, self.dropout = nn.Linear(width, width, bias), dropout

    def forward(self, x, places, mask, cached, rotate):
        heads = self.inward(x).unflatten(2, (-1, self.head_width)).transpose(1, 2)
        q, k, v = heads.split([self.heads, self.shared_heads, self.shared_heads], 1)
        q, k = rotate(q), rotate(k)
        if cached is not None:
            k, v = (whole.index_copy_(2, places, new) for whole, new in zip(cached, (k, v), strict=True))
        dropout, is_grouped = self.dropout if self.training else 0.0, self.shared_heads < self.heads
        y = F.scaled_dot_product_attention(q, k, v, mask, dropout, mask is None, enable_gqa=is_grouped)
        return self.outward(y.transpose(1, 2).flatten(2))


class Block(nn.Module):
    def __init__(self, norm, attention, mlp):
        super().__init__()
        self.first, self.attention, self.second, self.mlp = norm(), attention, norm(), mlp

    def forward(self, x, *context):
        x = x + self.attention(self.first(x), *context)
        return x + self.mlp(self.second(x))


class Decoder(nn.Module):
    def forward(self, tokens, places=None, cache=None, is_real=None):
        """`places` are those of the tokens in the cache. `is_real` is false where there is padding."""
        mask, own = None, torch.arange(tokens.shape[1], device=tokens.device)
        positions = own[None] if places is None else places[None]
        if cache is not None:
            mask = cache.places <= places[:, None]
        if is_real is not None:
            mask, positions = (own <= own[:, None]) & is_real[:, None, None], (is_real.cumsum(1) - 1).clamp(0)
        x, rotate = self.embed(tokens, positions)
        for block, cached in zip(
            self.blocks, cache.layers if cache else [None] * len(self.blocks), strict=True
        ):
            x = block(x, places, mask, cached, rotate)
        return F.linear(self.norm(x), self.words.weight)


class GPT(Decoder):
    """By default, GPT-2 small."""

    def __init__(self, vocabulary=50257, length=1024, width=768, heads=12, layers=12, dropout=0.0):
        super().__init__()
        self.words, self.positions = nn.Embedding(vocabulary, width), nn.Embedding(length, width)
        self.blocks = nn.ModuleList(
            Block(
                lambda: nn.LayerNorm(width),
                Attention(width, heads, heads, True, dropout),
                nn.Sequential(
                    nn.Linear(width, 4 * width),
                    nn.GELU("tanh"),
                    nn.Linear(4 * width, width),
                    nn.Dropout(dropout),
                ),
            )
            for _ in range(layers)
        )
        self.norm = nn.LayerNorm(width)
        for table in (self.words, self.positions):
            nn.init.normal_(table.weight, std=0.02)

    def embed(self, tokens, positions):
        return self.words(tokens) + self.positions(positions), lambda x: x


class Gated(nn.Module):
    def __init__(self, width, hidden):
        super().__init__()
        self.up, self.down = nn.Linear(width, 2 * hidden, False), nn.Linear(hidden, width, False)

    def forward(self, x):
        gate, value = self.up(x).chunk(2, -1)
        return self.down(F.silu(gate) * value)


class Llama(Decoder):
    def __init__(self, vocabulary, width, heads, shared_heads, layers):
        super().__init__()
        self.words, self.norm = nn.Embedding(vocabulary, width), nn.RMSNorm(width, 1e-6)
        self.blocks = nn.ModuleList(
            Block(
                lambda: nn.RMSNorm(width, 1e-6),
                Attention(width, heads, shared_heads, False, 0.0),
                Gated(width, 2 * width),
            )
            for _ in range(layers)
        )
        nn.init.normal_(self.words.weight, std=0.02)

    def embed(self, tokens, positions):
        half = self.blocks[0].attention.head_width // 2
        angles = positions[:, None, :, None] * 10000 ** (-torch.arange(half, device=tokens.device) / half)
        cos, sin = (each.to(self.words.weight.dtype) for each in (angles.cos(), angles.sin()))

        def rotate(x):
            first, second = x.chunk(2, -1)
            return torch.cat([first * cos - second * sin, second * cos + first * sin], -1).to(x.dtype)

        return self.words(tokens), rotate


class Bert(nn.Module):
    """It predicts a word at each place. Token 0 is padding."""

    def __init__(self, vocabulary, length, width, heads, layers):
        super().__init__()
        self.words, self.positions = nn.Embedding(vocabulary, width, 0), nn.Embedding(length, width)
        layer = nn.TransformerEncoderLayer(width, heads, 4 * width, activation="gelu", batch_first=True)
        self.norm, self.encoder = nn.LayerNorm(width), nn.TransformerEncoder(layer, layers)
        self.head = nn.Linear(width, vocabulary)

    def forward(self, tokens):
        x = self.norm(self.words(tokens) + self.positions.weight[: tokens.shape[1]])
        return self.head(self.encoder(x, src_key_padding_mask=tokens == 0))


def normed_convolution(inputs, outputs, size, stride):
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs)
    )


class Residual(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        stride = 1 if inputs == outputs else 2
        self.first, self.second = (
            normed_convolution(inputs, outputs, 3, stride),
            normed_convolution(outputs, outputs, 3, 1),
        )
        self.shortcut = nn.Identity() if inputs == outputs else normed_convolution(inputs, outputs, 1, stride)

    def forward(self, x):
        return (self.second(self.first(x).relu_()) + self.shortcut(x)).relu_()


def resnet(classes=1000, widths=(64, 64, 128, 128, 256, 256, 512, 512)):
    """By default, ResNet-18."""
    stem = normed_convolution(3, widths[0], 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(widths[-1], classes)
    return nn.Sequential(*stem, *map(Residual, (widths[0], *widths), widths), *head)
