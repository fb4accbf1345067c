"""The division of a design's tasks into blocks of equal size, each with balanced levels."""

import numpy as np

from jaxchoice.arrays import Ints


def assign_blocks(
    level_indices: Ints, block_count: int, rng: np.random.Generator, start_count: int = 20
) -> tuple[Ints, bool]:
    """Return each task's block, and whether all blocks have exactly the same level counts.

    `level_indices` is (alternatives, attributes, tasks). Swaps of two tasks minimize the sum over
    blocks and levels of the squared counts.
    """
    task_count = level_indices.shape[-1]
    if block_count == 1:
        return np.zeros(task_count, dtype=int), True
    counts = np.eye(level_indices.max() + 1)[level_indices].sum(axis=0)
    counts = counts.swapaxes(0, 1).reshape(task_count, -1)
    gram = counts @ counts.T
    distances = gram.diagonal()[:, None] + gram.diagonal() - 2 * gram
    results = []
    for _ in range(start_count):
        blocks = rng.permutation(task_count) % block_count
        while True:
            products = (gram @ np.eye(block_count)[blocks])[:, blocks]
            gains = products - products.diagonal()[:, None]
            changes = np.where(blocks[:, None] == blocks, 0.0, gains + gains.T + distances)
            if changes.min() >= 0:
                break
            pair = list(np.unravel_index(changes.argmin(), changes.shape))
            blocks[pair] = blocks[pair[::-1]]
        if products.trace() * block_count == gram.sum():
            return blocks, True
        results.append((products.trace(), blocks))
    return min(results, key=lambda result: result[0])[1], False
