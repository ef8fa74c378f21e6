"""GPT-2 inference in plain NumPy, which one decorator fuses. It needs the `examples` extra.

    python examples/gpt2.py                    # downloads distilbert/distilgpt2, which is 350 MB
    python examples/gpt2.py FOLDER --prompt "Once upon a time"

It checks that the fused function picks NumPy's tokens, and times both, beside PyTorch if that is installed.
"""

import argparse
import importlib.util
import json
import time
from pathlib import Path

import numpy as np

import fuseops

FILES = "config.json", "model.safetensors", "tokenizer.json"
PROMPT = "The compiler reads an ordinary NumPy function, and"


def layer_norm(x, p, name):
    centred = x - x.mean(-1, keepdims=True)
    unit = centred / np.sqrt((centred * centred).mean(-1, keepdims=True) + 1e-5)
    return unit * p[f"{name}.weight"] + p[f"{name}.bias"]


def linear(x, p, name):
    return x @ p[f"{name}.weight"] + p[f"{name}.bias"]


def gelu(x):
    return 0.5 * x * (1 + np.tanh(0.7978845608028654 * (x + 0.044715 * x * x * x)))


def attention(x, keys, values, start):
    """`x` has the new tokens' queries, keys and values. The caches have the axes (heads, positions, depth)."""
    (heads, _, depth), stop = keys.shape, start + len(x)
    q, keys[:, start:stop], values[:, start:stop] = x.reshape(len(x), 3, heads, depth).transpose(1, 2, 0, 3)
    is_seen = np.arange(stop) <= np.arange(start, stop)[:, None]
    scores = np.where(is_seen, q @ keys[:, :stop].mT * depth**-0.5, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    mixed = weights / weights.sum(-1, keepdims=True) @ values[:, :stop]
    return mixed.transpose(1, 0, 2).reshape(len(x), heads * depth)


def forward(model, caches, tokens, start):
    """The logits of the token that follows `tokens`, which begin at position `start`. It adds them to the caches."""
    x = model["wte.weight"][tokens] + model["wpe.weight"][start : start + len(tokens)]
    for p, (keys, values) in zip(model["layers"], caches, strict=True):
        mixed = attention(linear(layer_norm(x, p, "ln_1"), p, "attn.c_attn"), keys, values, start)
        x = x + linear(mixed, p, "attn.c_proj")
        x = x + linear(gelu(linear(layer_norm(x, p, "ln_2"), p, "mlp.c_fc")), p, "mlp.c_proj")
    return model["wte.weight"] @ layer_norm(x[-1], model, "ln_f")


fused_forward = fuseops.fuse(forward, strict=True)


def arranged(tensors, layers):
    """The published tensors, with a dict for each layer."""
    flat = {name.removeprefix("transformer."): np.array(x, "float32") for name, x in tensors.items()}
    own = [
        {name.removeprefix(f"h.{n}."): x for name, x in flat.items() if name.startswith(f"h.{n}.")}
        for n in range(layers)
    ]
    return {name: x for name, x in flat.items() if not name.startswith("h.")} | {"layers": own}


def generate(step, model, heads, prompt, count):
    """Gives the `count` likeliest tokens in turn, the seconds for the prompt, and the median of those for a token."""
    positions, width = model["wpe.weight"].shape
    caches = [tuple(np.zeros((2, heads, positions, width // heads), "float32")) for _ in model["layers"]]
    tokens, start, seconds = list(prompt), 0, []
    for _ in range(count):
        began = time.perf_counter()
        logits = step(model, caches, np.array(tokens[start:]), start)
        seconds.append(time.perf_counter() - began)
        start = len(tokens)
        tokens.append(int(logits.argmax()))
    return tokens[len(prompt) :], seconds[0], np.median(seconds[1:])


def in_pytorch(model):
    """The same step from PyTorch's own operators, on a copy of the weights in its faster layout."""
    import torch
    from torch.nn import functional

    def tensors(p):
        return {name: torch.tensor(x) for name, x in p.items() if name != "layers"}

    def norm(x, p, name):
        return functional.layer_norm(x, x.shape[-1:], p[f"{name}.weight"], p[f"{name}.bias"])

    def affine(x, p, name):
        return functional.linear(x, p[f"{name}.weight"], p[f"{name}.bias"])

    top = tensors(model)
    layers = [{name: x.t().contiguous() for name, x in tensors(p).items() if x.ndim <= 2} for p in model["layers"]]

    @torch.inference_mode()
    def step(model, caches, tokens, start):
        count, stop = len(tokens), start + len(tokens)
        x = top["wte.weight"][torch.from_numpy(tokens)] + top["wpe.weight"][start:stop]
        for p, cache in zip(layers, caches, strict=True):
            keys, values = (torch.from_numpy(each)[None, :, :stop] for each in cache)
            new = affine(norm(x, p, "ln_1"), p, "attn.c_attn").view(1, count, 3, keys.shape[1], -1)
            q, keys[:, :, start:], values[:, :, start:] = new.permute(2, 0, 3, 1, 4)
            mixed = functional.scaled_dot_product_attention(q, keys, values, is_causal=not start)
            x = x + affine(mixed.transpose(1, 2).reshape(count, -1), p, "attn.c_proj")
            x = x + affine(
                functional.gelu(affine(norm(x, p, "ln_2"), p, "mlp.c_fc"), approximate="tanh"), p, "mlp.c_proj"
            )
        return top["wte.weight"] @ norm(x[-1], top, "ln_f")

    return step


def main():
    from huggingface_hub import snapshot_download
    from safetensors.numpy import load_file
    from tokenizers import Tokenizer

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", nargs="?", type=Path, help=f"one that holds {', '.join(FILES)}")
    parser.add_argument("--prompt", default=PROMPT)
    parser.add_argument("--repeat", type=int, default=1, metavar="N", help="take the prompt so many times")
    parser.add_argument("--tokens", type=int, default=32, metavar="N", help="how many to generate, at least 2")
    options = parser.parse_args()
    folder = options.folder or Path(snapshot_download("distilbert/distilgpt2", allow_patterns=list(FILES)))
    if missing := [name for name in FILES if not (folder / name).is_file()]:
        parser.error(f"{folder} has no {' and no '.join(missing)}")
    config, tokenizer = (
        json.loads((folder / FILES[0]).read_text()),
        Tokenizer.from_file(str(folder / FILES[2])).compile(),
    )
    prompt = list(tokenizer.encode(options.prompt).ids) * options.repeat
    if not prompt or not 2 <= options.tokens <= config["n_positions"] - len(prompt):
        parser.error(f"a prompt and at least 2 new tokens must fit in {config['n_positions']} positions")
    model = arranged(load_file(folder / FILES[1]), config["n_layer"])

    steps = {"NumPy": forward, "fuseops": fused_forward}
    if importlib.util.find_spec("torch"):
        steps["PyTorch"] = in_pytorch(model)
    chosen = {}
    for name, step in steps.items():
        runs = [generate(step, model, config["n_head"], prompt, options.tokens) for _ in range(4)]
        chosen[name], (prefill, decoding) = runs[0][0], np.median([run[1:] for run in runs[1:]], 0)
        print(f"{name:8}{1e3 * prefill:8.1f} ms for {len(prompt)} tokens, then {1e3 * decoding:.2f} ms for each")
    print(options.prompt + tokenizer.decode(chosen["fuseops"]))
    assert chosen["fuseops"] == chosen["NumPy"]


if __name__ == "__main__":
    main()
