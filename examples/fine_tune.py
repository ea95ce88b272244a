"""Fine-tune a small language model, and print a digest of its weights that is the same on every CPU and GPU.

    python examples/fine_tune.py --device cuda --compile

Dropout, the choice of batches, clipping and AdamW are all inside the promise. It needs `transformers`, which
downloads the model.
"""

import argparse

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import samebits as sb

TEXT = """The lighthouse keeper wrote down the height of the tide at every hour. In the evening she added the
column from the top, and her brother added it from the bottom, and they never had the same total. They argued
about it all winter. In spring they agreed to add the numbers in pairs, and then the pairs in pairs, and from
that day their books matched to the last digit, whoever held the pen."""
BATCH, LENGTH = 2, 16


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--compile", action="store_true", help="fuse the model, which changes no bit")
    options = parser.parse_args()

    tokens = AutoTokenizer.from_pretrained(options.model)(TEXT, return_tensors="pt").input_ids[0]
    passages = tokens.unfold(0, LENGTH, 1)
    model = AutoModelForCausalLM.from_pretrained(options.model).to(options.device).train()

    with sb.torch.reproducible(seed=0):
        forward = torch.compile(model, backend="samebits") if options.compile else model
        optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
        for step in range(options.steps):
            batch = passages[torch.randint(len(passages), (BATCH,))].to(options.device)
            loss = forward(batch, labels=batch, use_cache=False).loss
            optimizer.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            print(f"step {step:3}  loss {loss.item():.7f}  {'#' * round(8 * loss.item())}")
    print("digest", sb.fingerprint(model.state_dict()))


if __name__ == "__main__":
    main()
