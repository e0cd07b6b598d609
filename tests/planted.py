"""Images and embeddings whose kinds are known."""

import numpy as np
from PIL import Image


def picture(kind, seed, size=24):
    """Noisy stripes: a kind decides their direction, width and colour."""
    random = np.random.default_rng([kind, seed])
    wave = np.sin(np.arange(size) * (0.4 + 0.35 * (kind // 2)))
    stripes = np.broadcast_to(wave if kind % 2 else wave[:, None], (size, size))
    colour = np.random.default_rng(kind).uniform(0.2, 1, 3)
    pixels = 128 + 110 * stripes[:, :, None] * colour + random.normal(0, 8, (size, size, 3))
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def points(kinds, count=20, seed=0):
    """Embeddings that are 16 wide, in which each kind has an axis of its own."""
    noise = np.random.default_rng([seed, *kinds]).normal(0, 0.05, (len(kinds) * count, 16))
    return np.eye(16)[np.repeat(kinds, count)] + noise


def with_nuisance(kinds, train=48, test=12, seed=0):
    """A file's arrays, in which four directions drown the kinds. Each of an image's two views has them drawn anew."""
    rng, count = np.random.default_rng([seed, *kinds]), train + test
    kept = points(list(kinds), count, seed)
    rows, *views = (kept + rng.normal(0, 1.5, kept.shape) * (np.arange(16) >= 12) for _ in range(3))
    is_test = np.tile(np.arange(count) >= train, len(kinds))
    return {"embeddings": rows, "labels": np.repeat(kinds, count), "is_test": is_test, "views": np.stack(views)}


def write_pictures(folder, kinds, count=12, first_seed=0):
    folder.mkdir(parents=True, exist_ok=True)
    for kind in kinds:
        for seed in range(first_seed, first_seed + count):
            picture(kind, seed).save(folder / f"{kind}-{seed:03d}.png")
    return folder
