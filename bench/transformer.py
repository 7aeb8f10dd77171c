"""Trains a small transformer, `eager` or `compiled`. Prints "transformer MILLISECONDS CHECKSUM"."""

import sys
import time

import torch
from torch import Tensor, nn

WORDS, WIDTH, HEADS, LAYERS, BATCH, LENGTH = 4096, 512, 8, 4, 16, 256
STEPS = 100


def block(x: Tensor, layer: nn.ModuleDict) -> Tensor:
    # PyTorch's fused attention adds its gradients in no fixed order, so runs could not be compared.
    heads = layer["mix"](layer["first"](x)).view(BATCH, LENGTH, 3, HEADS, -1)
    query, key, value = heads.permute(2, 0, 3, 1, 4)
    weights = (query @ key.transpose(-1, -2) / 8).softmax(-1)
    x = x + layer["join"]((weights @ value).transpose(1, 2).flatten(2))
    return x + layer["down"](nn.functional.gelu(layer["up"](layer["second"](x))))


def new_layer() -> nn.ModuleDict:
    return nn.ModuleDict(
        {
            "first": nn.LayerNorm(WIDTH),
            "mix": nn.Linear(WIDTH, 3 * WIDTH),
            "join": nn.Linear(WIDTH, WIDTH),
            "second": nn.LayerNorm(WIDTH),
            "up": nn.Linear(WIDTH, 4 * WIDTH),
            "down": nn.Linear(4 * WIDTH, WIDTH),
        }
    )


def main() -> None:
    torch.manual_seed(1)
    torch.set_float32_matmul_precision("high")
    embedding, head = nn.Embedding(WORDS, WIDTH), nn.Linear(WIDTH, WORDS)
    layers = [new_layer() for _ in range(LAYERS)]
    optimiser = torch.optim.AdamW(nn.ModuleList([embedding, head, *layers]).cuda().parameters())
    text = torch.randint(0, WORDS, (BATCH, LENGTH + 1)).cuda()
    forward = torch.compile(block) if sys.argv[1] == "compiled" else block

    def train(steps: int) -> float:
        for _ in range(steps):
            x = embedding(text[:, :-1])
            for layer in layers:
                x = forward(x, layer)
            loss = nn.functional.cross_entropy(head(x).flatten(0, 1), text[:, 1:].flatten())
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
        return float(loss.item())

    train(5)
    start = time.perf_counter()
    loss = train(STEPS)
    print(f"transformer {(time.perf_counter() - start) * 1e3:.3f} {loss:.9g}")


if __name__ == "__main__":
    main()
