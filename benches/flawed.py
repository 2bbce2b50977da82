"""Simulated scans of random spheres with known flaws, made without any of sinoray's code."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
DARK = 100


@dataclass(frozen=True)
class Scan:
    """Lengths are in pixels and angles in degrees."""

    seed: int = 0
    views: int = 240
    rows: int = 64
    width: int = 256
    range: float = 180
    #: The range that the file states, if it is another.
    stated_range: float | None = None
    #: From the detector's middle to the axis.
    offset: float = 0
    #: The sample's radius, as a share of the distance to the nearer edge.
    fill: float = 0.85
    spheres: int = 60
    #: The radii of the spheres, as shares of the sample's.
    sizes: tuple[float, float] = (0.03, 0.16)
    #: The density of the cylinder around the spheres, whose own is about 1.
    matrix: float = 1
    #: The greatest line integral.
    attenuation: float = 1.5
    photons: float = 10_000
    tilt: float = 0
    #: Across and down: the half width of random shifts, and the whole way of a smooth drift.
    jitter: tuple[float, float] = (0, 0)
    drift: tuple[float, float] = (0, 0)
    source_distance: float | None = None
    #: The shares of the pixels with a wrong gain, and of the samples that are bright spots.
    stripes: float = 0
    spots: float = 0
    #: The share of the beam that is lost by the last view.
    decay: float = 0
    #: Each bad view with its fault: dark, dim, torn or misplaced.
    bad_views: dict[int, str] = field(default_factory=dict)
    #: The count at which the detector saturates.
    full_scale: int = 65_535

    @property
    def center(self) -> float:
        return (self.width - 1) / 2 + self.offset

    @property
    def angles(self) -> Floats:
        return np.radians(np.arange(self.views) * self.range / self.views)

    @property
    def shifts(self) -> Floats:
        random = np.random.default_rng([self.seed, 1])
        time = np.linspace(0, 1, self.views)[:, None]
        # A stage that warms up moves fastest at first.
        settling = (1 - np.exp(-2 * time)) / (1 - np.exp(-2)) - 0.5
        shifts: Floats = random.uniform(-1, 1, (self.views, 2)) * self.jitter + settling * self.drift
        return shifts

    def integrals(self) -> Floats:
        """Exact line integrals, as views × rows × columns."""
        random = np.random.default_rng([self.seed, 2])
        radius = self.fill * (self.width / 2 - abs(self.offset))
        source = self.source_distance or 1e12
        sin, cos = np.sin(np.radians(self.tilt)), np.cos(np.radians(self.tilt))
        origins = (self.shifts + [self.center, (self.rows - 1) / 2]).astype("f4")[:, :, None, None]
        angles = self.angles[:, None, None]

        def upright(columns: Any, rows: Any) -> tuple[Floats, Floats]:
            across, down = columns - origins[:, 0], rows - origins[:, 1]
            return (across * cos - down * sin).astype("f4"), (across * sin + down * cos).astype("f4")

        def chords(size: float, squared_distance: Floats) -> Floats:
            lengths: Floats = 2 * np.sqrt(np.maximum(size**2 - squared_distance, 0))
            return lengths

        u, _ = upright(np.arange(self.width, dtype="f4"), np.arange(self.rows, dtype="f4")[:, None])
        total = (self.matrix * chords(radius, u**2 / (1 + (u / source) ** 2))).astype("f4")
        half_height = self.rows / 2 + radius * abs(sin) + 4
        for _ in range(self.spheres):
            size = radius * self.sizes[0] * (self.sizes[1] / self.sizes[0]) ** random.random()
            distance = (radius - size) * np.sqrt(random.random())
            direction, height = random.uniform(0, 2 * np.pi), random.uniform(-half_height, half_height)
            density = random.uniform(0.5, 1.5) * (-0.6 if self.matrix and random.random() < 0.4 else 1)
            t = distance * np.cos(angles + direction)
            scale = 1 - distance * np.sin(angles + direction) / source
            reach = int(1.1 * size / scale.min()) + 2
            patch = np.arange(-reach, reach + 1)
            columns = np.rint(origins[:, 0] + t / scale * cos + height * sin).astype(int) + patch
            rows = np.rint(origins[:, 1] + height * cos - t / scale * sin).astype(int) + patch[:, None]
            u, w = upright(columns, rows)
            chord = chords(size, (t - u * scale) ** 2 / (1 + (u / source) ** 2) + (w - height) ** 2)
            seen = (chord > 0) & (columns >= 0) & (columns < self.width) & (rows >= 0) & (rows < self.rows)
            view, row, column = np.nonzero(seen)
            total[view, rows[view, row, 0], columns[view, 0, column]] += density * chord[seen]
        integrals: Floats = total * (self.attenuation / total.max())
        return integrals

    def frames(self) -> tuple[Floats, Floats]:
        """Projections and flats, in counts above the dark."""
        random = np.random.default_rng([self.seed, 3])
        shape = (self.rows, self.width)
        beam = (
            self.photons * (1 - 0.5 * np.linspace(-0.5, 0.5, self.width) ** 2) * random.normal(1, 0.02, shape)
        )
        errors = random.uniform(0.02, 0.1, shape) * random.choice([-1, 1], shape)
        gain = 1 + errors * (random.random(shape) < self.stripes)
        counts = np.exp(-self.integrals()) * (beam * gain).astype("f4")
        counts *= np.linspace(1, 1 - self.decay, self.views, dtype="f4")[:, None, None]
        for view, fault in self.bad_views.items():
            if fault == "misplaced":
                counts[view] = counts[(view + self.views // 3) % self.views]
            elif fault == "torn":
                counts[view] = np.roll(counts[view], self.width // 3, axis=1)
            else:
                counts[view] *= 0.6 if fault == "dim" else 0

        def exposed(mean: Floats) -> Floats:
            noisy: Floats = mean + np.sqrt(mean) * random.standard_normal(mean.shape, dtype="f4")
            return noisy

        counts = exposed(counts)
        spots = random.integers(counts.size, size=round(self.spots * counts.size))
        counts.flat[spots] += self.photons * random.uniform(0.5, 2, len(spots))
        return counts, exposed(np.broadcast_to(beam, (10, *shape)))

    def sinograms(self) -> Floats:
        """The line integrals that the counts give, as rows × views × columns."""
        counts, flats = self.frames()
        integrals = -np.log(np.maximum(counts, 0.5) / np.median(flats, axis=0))
        return np.ascontiguousarray(integrals.swapaxes(0, 1), dtype="f4")

    def write(self, path: Path) -> Path:
        """As Data Exchange."""
        counts, flats = self.frames()
        with h5py.File(path, "w") as file:
            for name, frames in {"data": counts, "data_white": flats, "data_dark": 0 * flats[:2]}.items():
                file[f"exchange/{name}"] = np.clip(np.rint(frames + DARK), 0, self.full_scale).astype("u2")
            degrees = np.arange(self.views) * (self.stated_range or self.range) / self.views
            file.create_dataset("exchange/theta", data=degrees).attrs["units"] = "degrees"
        return path


def without_gauge(shifts: Floats, angles: Floats) -> Floats:
    """Less the shifts that only move the sample or the axis."""
    terms = np.stack([np.ones_like(angles), np.cos(angles), np.sin(angles)], axis=1)
    across = shifts[:, 0] - terms @ np.linalg.lstsq(terms, shifts[:, 0], rcond=None)[0]
    return np.stack([across, shifts[:, 1] - shifts[:, 1].mean()], axis=1)


def sound(seed: int) -> Scan:
    """A random scan with nothing wrong."""
    random = np.random.default_rng([seed, 4])
    width = int(random.choice([160, 200, 256, 320]))
    is_full_turn = random.random() < 0.4
    small = random.random() < 0.35
    return Scan(
        seed=seed,
        views=int(width * random.uniform(0.6, 1.1) * (1.5 if is_full_turn else 1)),
        rows=int(random.integers(32, 72)),
        width=width,
        range=360 if is_full_turn else 180,
        offset=random.uniform(-0.05, 0.05) * width,
        fill=random.uniform(0.6, 0.88),
        spheres=int(random.integers(100, 250) if small else random.integers(20, 70)),
        sizes=(0.02, 0.05) if small else (0.03, 0.18),
        matrix=float(random.choice([0, 0.3, 1])),
        attenuation=random.uniform(0.4, 2.2),
        photons=10 ** random.uniform(3.4, 4.6),
    )


#: The code of each flaw's finding.
FLAWS = (
    "axis-tilted",
    "drift",
    "jitter",
    "wrong-range",
    "looks-like-half-tomo",
    "fan-beam",
    "bad-views",
    "wider-than-field",
    "saturated",
    "beam-decay",
    "rings",
    "spots",
    "few-views",
    "few-photons",
)


def with_flaw(scan: Scan, flaw: str) -> Scan:
    """The same scan with a flaw of random size, which is large enough to show in its slices."""
    random = np.random.default_rng([scan.seed, 5, FLAWS.index(flaw)])
    size, sign = random.random(), float(random.choice([-1, 1]))
    full_turn = replace(scan, range=360, views=scan.views * (1 if scan.range == 360 else 2))
    if flaw == "axis-tilted":
        return replace(scan, tilt=sign * (0.6 + 3 * size))
    if flaw == "drift":
        # On a half turn, a drift across is mostly the same as a sample that stands elsewhere.
        across = random.uniform(-8, 8) if scan.range == 360 else 0
        return replace(scan, drift=(across, sign * (2 + 4 * size)))
    if flaw == "jitter":
        return replace(scan, jitter=(1 + 2 * size, random.uniform(0, 2)))
    if flaw == "wrong-range":
        other = [540 - scan.range, scan.range * (1 + sign * (0.04 + 0.08 * size))][random.integers(2)]
        return replace(scan, range=other, stated_range=scan.range)
    if flaw == "looks-like-half-tomo":
        offset = (0.3 + 0.12 * size) * scan.width
        fill = scan.fill * (scan.width / 2 + offset) / (scan.width / 2 - offset)
        return replace(full_turn, offset=sign * offset, fill=fill)
    if flaw == "fan-beam":
        return replace(full_turn, source_distance=scan.width * (1.5 + 5 * size), fill=0.95 * scan.fill)
    if flaw == "bad-views":
        views = random.choice(scan.views, random.integers(1, 5), replace=False)
        faults = ["dark", "dim", "torn"]
        return replace(scan, bad_views={int(view): faults[random.integers(3)] for view in views})
    if flaw == "wider-than-field":
        return replace(scan, fill=1.2 + 0.8 * size, spheres=2 * scan.spheres)
    if flaw == "saturated":
        return replace(scan, photons=4095 * (1.1 + 0.5 * size), full_scale=4095)
    if flaw == "beam-decay":
        return replace(scan, decay=0.05 + 0.25 * size)
    if flaw == "rings":
        return replace(scan, stripes=0.02 + 0.08 * size)
    if flaw == "spots":
        return replace(scan, spots=3e-4 + 2e-3 * size)
    if flaw == "few-views":
        return replace(scan, views=int(scan.width * (0.1 + 0.08 * size) * scan.range / 180))
    return replace(scan, photons=15 + 40 * size)
