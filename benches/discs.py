"""A slice of random discs with its exact line integrals, made without any of sinoray's code."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Angles = NDArray[np.float64]


def half_turn(views: int) -> Angles:
    return np.arange(views, dtype=np.float64) * np.pi / views


def discs(side: int, angles: Angles, fineness: int = 4) -> tuple[Floats, Floats]:
    """25 discs within one that fills 0.85 of the slice. Both are means of `fineness` points a pixel."""
    random = np.random.default_rng(1)
    places = (np.arange(fineness * side) + 0.5) / fineness - side / 2
    image = np.zeros((len(places), len(places)), np.float32)
    sinogram = np.zeros((len(angles), len(places)))
    for index in range(26):
        x, y = random.uniform(-0.25, 0.25, 2) * side if index else (0, 0)
        radius = (random.uniform(0.01, 0.05) if index else 0.425) * side
        density = random.uniform(-0.3, 1) if index else 1
        image[np.hypot(places - x, places[:, None] - y) < radius] += density
        offsets = places - (x * np.cos(angles) - y * np.sin(angles))[:, None]
        sinogram += 2 * density * np.sqrt(np.maximum(radius**2 - offsets**2, 0))
    return (
        image.reshape(side, fineness, side, fineness).mean((1, 3)),
        sinogram.reshape(len(angles), side, fineness).mean(2).astype(np.float32),
    )
