"""A transformer block in plain NumPy, whose output for a token does not depend on the batch around it.

    python examples/transformer.py --device cuda

A server batches requests as they come, and a BLAS picks its order of summation by the batch's shape, so one
prompt gets different bits from one moment to the next. Under `sb.jit` it cannot.
The picture needs matplotlib.
"""

import argparse

import numpy as np
from matplotlib.figure import Figure

import samebits as sb

HEADS = 4
BATCHES = [(1, 1), (1, 7), (3, 7), (2, 33)]  # prompts, and tokens in each


def normalised(x):
    return (x - x.mean(axis=-1, keepdims=True)) / np.sqrt(x.var(axis=-1, keepdims=True) + 1e-5)


def attention(x, weights):
    prompts, tokens, width = x.shape
    q, k, v = (x @ weights["qkv"]).reshape(prompts, tokens, 3, HEADS, -1).transpose(2, 0, 3, 1, 4)
    scores = q @ k.transpose(0, 1, 3, 2) / (width // HEADS) ** 0.5
    scores = np.where(np.tril(np.ones((tokens, tokens), bool)), scores, -np.inf)
    shares = np.exp(scores - scores.max(axis=-1, keepdims=True))
    shares /= shares.sum(axis=-1, keepdims=True)
    return (shares @ v).transpose(0, 2, 1, 3).reshape(x.shape) @ weights["out"]


def block(x, weights):
    x = x + attention(normalised(x), weights)
    hidden = normalised(x) @ weights["up"]
    gelu = 0.5 * hidden * (1 + np.tanh(0.7978846 * (hidden + 0.044715 * hidden * hidden * hidden)))
    return x + gelu @ weights["down"]


def noise(seed, *shape):
    return sb.random.normal(seed, np.arange(np.prod(shape)).reshape(shape), sb.f32)


def random_weights(width):
    shapes = {"qkv": (1, 3), "out": (1, 1), "up": (1, 4), "down": (4, 1)}
    return {
        name: noise(seed, rows * width, columns * width) / np.sqrt(np.float32(rows * width))
        for seed, (name, (rows, columns)) in enumerate(shapes.items())
    }


def first_token(function, width, batches):
    """The output for the first prompt's first token, from each batch."""
    weights, x = random_weights(width), noise(9, 4, 64, width)
    return np.stack([function(x[:prompts, :tokens].copy(), weights)[0, 0] for prompts, tokens in batches])


def draw(outputs, path):
    figure = Figure(figsize=(7, 3.4), dpi=100, layout="constrained")
    rows = figure.subplots(2, sharex=True)
    for axes, (name, output) in zip(rows, outputs.items(), strict=True):
        image = axes.imshow(abs(output[1:] - output[0]), cmap="Reds", vmin=0, vmax=1e-6, aspect="auto")
        axes.set_yticks(range(len(output) - 1), [f"{prompts} x {tokens}" for prompts, tokens in BATCHES[1:]])
        axes.set(title=f"{name}: one token in a batch, against that token alone", ylabel="batch")
    rows[-1].set_xlabel("channel")
    figure.colorbar(image, ax=rows, label="difference")
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--device", help="reference, cpu or cuda")
    parser.add_argument("--output", default="transformer.png")
    options = parser.parse_args()
    with sb.device(options.device):
        outputs = {
            "NumPy": first_token(block, 128, BATCHES),
            "sb.jit": first_token(sb.jit(block), 128, BATCHES),
        }
    draw(outputs, options.output)
    for name, output in outputs.items():
        print(f"{name}: {np.count_nonzero(output != output[0])} of {output[1:].size} values moved")
    print(f"Digest: {sb.fingerprint(outputs['sb.jit'])}\nPicture: {options.output}")


if __name__ == "__main__":
    main()
