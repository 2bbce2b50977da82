"""Exact projections of balls in fan, cone and inclined beams, and float64 reconstructions of them."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import map_coordinates

import reference

UP = np.array([0.0, 0.0, 1.0])


def turn(views, degrees=360):
    return np.arange(views) * np.radians(degrees) / views


def uneven_turn(views):
    return turn(views) + np.random.default_rng(views).uniform(-0.3, 0.3, views) * 2 * np.pi / views


def grains(count, radius, half_height, sizes, seed=0):
    """Balls within a cylinder, each as its density, its middle and its radius."""
    random = np.random.default_rng(seed)
    far, way = radius * np.sqrt(random.random(count)), random.uniform(0, 2 * np.pi, count)
    middles = np.stack([far * np.cos(way), far * np.sin(way), random.uniform(-1, 1, count) * half_height], 1)
    return list(zip(random.uniform(0.5, 2, count), middles, random.uniform(*sizes, count), strict=True))


@dataclass
class SetUp:
    """`distance` makes a fan or a cone, and `lamino` an inclined beam. Lengths are in pixels."""

    angles: np.ndarray
    rows: int
    columns: int
    center: float
    center_row: float = 0.0
    beam: str = "parallel"
    distance: float = 0.0
    lamino: float = 0.0

    @property
    def options(self):
        if self.beam == "parallel":
            return {"lamino": self.lamino, "center_row": self.center_row}
        row = {"center_row": self.center_row} if self.beam == "cone" else {}
        return {"beam": self.beam, "source_distance": f"{self.distance}px"} | row

    @property
    def flags(self):
        return [f"--{name.replace('_', '-')}={value}" for name, value in self.options.items()]

    def pixels(self):
        return np.meshgrid(np.arange(self.columns) - self.center, np.arange(self.rows) - self.center_row)

    def rays(self, angle, u, v):
        """A point on the ray of each pixel, and its direction."""
        t, s = np.array([np.cos(angle), -np.sin(angle), 0]), np.array([np.sin(angle), np.cos(angle), 0])
        u, v, a = u[..., None], v[..., None], np.radians(self.lamino)
        point = u * t + v * (np.cos(a) * UP - np.sin(a) * s)
        if self.beam == "parallel":
            return point, np.cos(a) * s + np.sin(a) * UP
        direction = u * t - self.distance * s + (v * UP if self.beam == "cone" else 0)
        return point, direction / np.linalg.norm(direction, axis=-1, keepdims=True)

    def scan(self, balls, tilt=0.0, shifts=None):
        """Rows × views × columns. The axis may lean by `tilt` degrees, and each view's image be shifted."""
        scan = np.zeros((self.rows, len(self.angles), self.columns))
        sin, cos = np.sin(np.radians(tilt)), np.cos(np.radians(tilt))
        to_middle = (self.rows - 1) / 2 - self.center_row
        for view, angle in enumerate(self.angles):
            u, v = self.pixels()
            across, down = (0, 0) if shifts is None else shifts[view]
            u, v = u - across, v - down - to_middle
            point, direction = self.rays(angle, u * cos - v * sin, u * sin + v * cos + to_middle / cos)
            for density, middle, radius in balls:
                offset = np.asarray(middle) - point
                miss_squared = (offset**2).sum(-1) - (offset * direction).sum(-1) ** 2
                scan[:, view] += 2 * density * np.sqrt(np.maximum(radius**2 - miss_squared, 0))
        return scan.astype("f4")

    def vectors(self, magnification=2.5):
        """The cone as ASTRA's `cone_vec`, about the middle of the volume."""
        sin, cos, zero = np.sin(self.angles), np.cos(self.angles), 0 * self.angles
        t, s = np.stack([cos, -sin, zero], 1), np.stack([sin, cos, zero], 1)
        up = np.broadcast_to(UP, t.shape)
        lift = (self.rows - 1) / 2 - self.center_row
        source = self.distance * s
        middle = ((self.columns - 1) / 2 - self.center) * t + lift * up
        detector = source + magnification * (middle - source)
        return np.hstack([source - lift * up, detector - lift * up, magnification * t, magnification * up])

    def voxels(self, depth=None):
        """x, y and z of each, as slices × rows × columns."""
        across = np.arange(self.columns) - (self.columns - 1) / 2
        heights = (
            np.arange(self.rows) - self.center_row if depth is None else np.arange(depth) - (depth - 1) / 2
        )
        return np.meshgrid(heights, across, across, indexing="ij")[::-1]

    def ray_weights(self):
        """Each view's step, times each ray's share of its line: a half, or Parker's weight."""
        gaps = np.diff(self.angles, append=self.angles[0] + 2 * np.pi)
        if gaps[-1] < 5 * gaps[0]:
            return (gaps + np.roll(gaps, 1))[:, None] / 4 * np.ones(self.columns)
        beta, gamma = self.angles[:, None] - self.angles[0], -np.arctan(self.pixels()[0][0] / self.distance)
        delta = (beta[-1] - np.pi) / 2
        rising = np.sin(np.pi / 4 * np.minimum(beta / (delta - gamma), 2)) ** 2
        falling = np.sin(np.pi / 4 * np.minimum((np.pi + 2 * delta - beta) / (delta + gamma), 2)) ** 2
        return gaps[0] * rising * falling

    def reconstruct(self, scan, depth=None):
        """Filtered backprojection in float64."""
        u, v = self.pixels()
        x, y, z = self.voxels(depth)
        a, d = np.radians(self.lamino), self.distance
        obliquity = d / np.sqrt(d**2 + u**2 + (self.beam == "cone") * v**2) if d else np.cos(a)
        volume = np.zeros(x.shape)
        for view, (angle, weights) in enumerate(zip(self.angles, self.ray_weights(), strict=True)):
            rows = reference.filter_rows(
                scan[:, view].astype("f8") * obliquity * weights, "ramlak", "edges", 1
            )
            t, s = x * np.cos(angle) - y * np.sin(angle), x * np.sin(angle) + y * np.cos(angle)
            m = d / (d - s) if d else 1
            height = m * z if self.beam == "cone" else z * np.cos(a) - s * np.sin(a)
            places = [self.center_row + height, self.center + m * t]
            volume += m**2 * map_coordinates(rows, places, order=1, mode="grid-constant")
        return volume


def noisy(scan, share, seed=0):
    return (scan + np.random.default_rng(seed).normal(0, share * scan.max(), scan.shape)).astype("f4")


def counts(scan, absorption=1.0):
    """Views × rows × columns of uint16 below a white level of 60000, and the values' factor."""
    factor = absorption / scan.max()
    return np.round(60000 * np.exp(-factor * scan)).astype("u2").swapaxes(0, 1), factor
