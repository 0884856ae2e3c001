"""Makes a table of vectors smaller, by principal components or by product quantisation."""

import torch
from torch import Tensor, nn

from ...model.word_vectors import CENTROIDS

_NUMBERS_A_BYTE = 6  # A table is then 24 times smaller than in float32.
_SAMPLE_ROWS, _ITERATIONS = 32_768, 15  # More of either hardly lowers the error.


def principal_axes(centred: Tensor, count: int) -> Tensor:
    """Return the directions [width, count] along which the rows of `centred` vary the most."""
    _, axes = torch.linalg.eigh((centred.T @ centred).double())  # by rising variance
    axes = axes[:, -count:].flip(1).float()
    # Either sign is a solution. Fixing it gives the same axes on every machine.
    return axes * axes.gather(0, axes.abs().argmax(dim=0, keepdim=True)).sign()


def quantize(table: Tensor) -> tuple[Tensor, Tensor]:
    """Return the centroids and the codes [rows, code_bytes] that `WordVectors` holds."""
    rows, size = table.shape
    code_bytes = -(-size // _NUMBERS_A_BYTE)
    width = -(-size // code_bytes)
    parts = nn.functional.pad(table, (0, code_bytes * width - size)).split(width, dim=1)
    sample = torch.randperm(rows, generator=torch.Generator().manual_seed(0))[:_SAMPLE_ROWS]
    centroids = [_k_means(part[sample]) for part in parts]
    codes = list(map(_nearest, parts, centroids))
    return torch.cat(centroids), torch.stack(codes, dim=1).byte()


def _k_means(points: Tensor) -> Tensor:
    """Return [CENTROIDS, width]. The points are in random order, and the first ones start it."""
    centroids = points[torch.arange(CENTROIDS) % len(points)]
    for _ in range(_ITERATIONS):
        owners = _nearest(points, centroids)[:, None].expand_as(points)
        centroids = centroids.scatter_reduce(0, owners, points, "mean", include_self=False)
    return centroids


def _nearest(points: Tensor, centroids: Tensor) -> Tensor:
    # A point's own squared length is the same for every centroid, and so is left out.
    lengths = centroids.square().sum(dim=1)
    distances = (torch.addmm(lengths, x, centroids.T, alpha=-2) for x in points.split(1024))
    return torch.cat([torch.from_numpy(block.numpy().argmin(axis=1)) for block in distances])
