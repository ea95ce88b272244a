"""Generate a text alone and in a batch. Plain PyTorch gives it different logits, and samebits the same.

    python examples/generate.py --device cuda

A server batches requests as they come, so without this a reply depends on who else was asking. It needs
`transformers`, which downloads the model.
"""

import argparse
from contextlib import nullcontext

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import samebits as sb

PROMPTS = [
    "The lighthouse keeper",
    "Whoever adds a long column of numbers twice will find that",
    "It rained for a week, and",
]


def continued(model, tokenizer, prompts, count):
    """The first prompt's text, and the logits for each of its new tokens."""
    inputs = tokenizer(prompts, return_tensors="pt", padding=True).to(model.device)
    made = model.generate(
        **inputs,
        max_new_tokens=count,
        do_sample=False,
        pad_token_id=tokenizer.pad_token_id,
        output_logits=True,
        return_dict_in_generate=True,
    )
    return tokenizer.decode(made.sequences[0], skip_special_tokens=True), torch.stack(made.logits)[:, 0]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--tokens", type=int, default=12)
    options = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(options.model, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32).to(options.device)

    for name, block in ("plain PyTorch", nullcontext), ("samebits", sb.torch.reproducible):
        with block():
            text, alone = continued(model, tokenizer, PROMPTS[:1], options.tokens)
            _, batched = continued(model, tokenizer, PROMPTS, options.tokens)
        print(f"{name}: {text!r}")
        print(f"  alone       {sb.fingerprint(alone)}\n  in a batch  {sb.fingerprint(batched)}")
        print(f"  {(alone != batched).sum():,} of {alone.numel():,} logits differ")


if __name__ == "__main__":
    main()
