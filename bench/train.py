"""Trains a small network with DataLoader workers and the profiler. Prints "train MILLISECONDS CHECKSUM"."""

import time

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def main() -> None:
    torch.manual_seed(1)
    data = TensorDataset(torch.randn(8192, 256), torch.randint(0, 10, (8192,)))
    model = nn.Sequential(nn.Linear(256, 1024), nn.ReLU(), nn.Linear(1024, 1024), nn.ReLU(), nn.Linear(1024, 10)).cuda()
    optimiser = torch.optim.SGD(model.parameters(), lr=0.01)
    loader = DataLoader(data, batch_size=64, num_workers=2, pin_memory=True, persistent_workers=True)

    def epoch() -> float:
        for inputs, labels in loader:
            optimiser.zero_grad()
            loss = nn.functional.cross_entropy(model(inputs.cuda()), labels.cuda())
            loss.backward()
            optimiser.step()
        return float(loss.item())

    with torch.profiler.profile():
        epoch()
    start = time.perf_counter()
    losses = [epoch() for _ in range(8)]
    print(f"train {(time.perf_counter() - start) * 1e3:.3f} {losses[-1]:.6f}")


if __name__ == "__main__":
    main()
