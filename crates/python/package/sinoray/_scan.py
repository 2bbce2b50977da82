"""A scan in memory."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, overload

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._arrays import Array, Input
from ._normalising import Origin, Series, correct_series
from ._notes import Listener, OfEstimates, Silent
from ._options import RAYS, TABLE, Correcting, Encoded, PathLike, Reading, encode, given
from ._types import Floats, Out

if TYPE_CHECKING:
    from typing_extensions import Unpack


@dataclass(frozen=True)
class Source:
    """Where a scan came from, for the rows that were not read with it."""

    path: str
    options: dict[str, Any]
    rows: list[int]
    #: Rows, views and columns of all of it.
    shape: tuple[int, int, int]

    def encoded(self, rows: slice) -> Encoded:
        return encode(self.options | {"rows": rows, "backend": "cpu"})


@dataclass(frozen=True, eq=False)
class Scan:
    """A scan in memory. What its files do not say is None."""

    #: What kind of input it was, in a few words.
    format: str
    #: ``rows × views × columns``, in the stored type.
    sinograms: NDArray[Any] = field(repr=False)
    #: ``counts``, ``transmission`` or ``attenuation``.
    values: str | None
    pixel_size_cm: float | None
    energy_kev: float | None
    distance_cm: float | None
    half_tomo: bool
    _angles: NDArray[np.float64] | None = field(repr=False)
    _flat_series: Series = field(repr=False)
    _dark_series: Series = field(repr=False)
    _source: Source | None = field(default=None, repr=False)
    #: Each view's exposure as a multiple of the flats', if any differs.
    _exposures: list[float] | None = field(default=None, repr=False)
    #: The detector column that the samples begin with. A centre counts from column 0 all the same.
    first_column: int = 0
    #: ``parallel``, ``fan`` or ``cone``.
    beam: str | None = None
    #: From the source to the axis, in pixels as they are seen at the axis.
    source_distance_pixels: float | None = None
    center_row: float | None = None

    @property
    def angles(self) -> NDArray[np.float64]:
        """In radians. Without any it raises ValueError, since None would pass for a half turn."""
        if self._angles is None:
            raise ValueError(
                "the scan has no angles; read it with range=, in degrees, or with angles=, a file"
            )
        return self._angles

    @property
    def projections(self) -> NDArray[Any]:
        """The same samples as ``views × rows × columns``."""
        return self.sinograms.swapaxes(0, 1)

    @property
    def flats(self) -> NDArray[np.float32] | None:
        """``frames × rows × columns``."""
        return np.concatenate([frames for _, frames in self._flat_series]) if self._flat_series else None

    @property
    def darks(self) -> NDArray[np.float32] | None:
        """``frames × rows × columns``."""
        return np.concatenate([frames for _, frames in self._dark_series]) if self._dark_series else None

    @overload
    def correct(self, *, out: None = None, **options: Unpack[Correcting]) -> Floats: ...
    @overload
    def correct(self, *, out: Out, **options: Unpack[Correcting]) -> Out: ...
    def correct(self, *, out: Array | None = None, **options: Unpack[Correcting]) -> Array:
        """:func:`sinoray.correct` with the scan's own flats, darks and set-up.

        Flats or darks from before and after the scan are interpolated. If only some rows were read,
        those around them that binning or a step needs are read too, so that the result is the command's.
        A tilt turns about ``center``, which by default is found.
        """
        return self._correct(self._settled(given(options, Correcting), self._angles), self._angles, out)

    def _settled(self, options: dict[str, Any], angles: NDArray[Any] | None) -> dict[str, Any]:
        """The options with numbers for what they leave to the scan, and with an alignment for the centre."""
        wanted: dict[str, Any] = {
            name: options[name] for name in ("tilt", "shifts", "center") if name in options
        }
        is_part = not self._has_all_rows()
        if options.get("outliers") == "auto" and is_part:
            wanted["outliers"] = "auto"
        rays = self._rays(options)
        if not rays and not wanted.keys() - {"center"}:
            return options
        if rays:
            wanted |= {name: options[name] for name in (*RAYS, "pixel_size", "half_tomo") if name in options}
        source = self._whole_source()
        shifts = wanted.get("shifts")
        # The files have the stored translations, the views that were left out, and a scanner's own alignment.
        is_of_scanner = self.beam not in (None, "parallel")
        needs_files = is_of_scanner or (isinstance(shifts, str | os.PathLike) and shifts != "auto")
        if source and (is_part or needs_files) and angles is self._angles:
            everything = source.options | wanted | {"rows": slice(None), "backend": "cpu"}
            return options | _native.settle_file(source.path, encode(everything), OfEstimates())
        if is_part:
            raise ValueError("to align some rows of a scan, give its angles or range to read_scan")
        radians = (self.angles if angles is None else angles).tolist()
        settings = encode(rays | wanted | self._crop() | {"backend": "cpu"})
        return options | _native.settle(self._normalised(Silent()).batch, radians, settings, Listener())

    def _correct(self, settled: dict[str, Any], angles: NDArray[Any] | None, out: Array | None) -> Array:
        parts = [band[slices] for band, slices in self._corrected_bands(settled, angles)]
        if not parts:
            return self._corrected(self._with_set_up(settled), out, Listener(), origin_of(angles))
        sinograms = np.concatenate(parts)
        # A correction that does nothing copies to wherever out is.
        return sinograms if out is None else correct_series(sinograms, [], [], out, {}, Silent())

    def _corrected_bands(
        self, settled: dict[str, Any], angles: NDArray[Any] | None
    ) -> Iterator[tuple[Floats, list[int]]]:
        """Its rows with those around them that the options need, and where its own are. Empty if none are."""
        source = self._whole_source()
        if source is None or self._has_all_rows():
            return
        chosen = self._with_set_up(settled)
        bands = _native.bands(source.shape, source.rows, encode(chosen))
        for index, (start, end, slices) in enumerate(bands):
            band = self._with_rows(source, start, end)
            placed = replace(origin_of(angles), band=(start, source.shape[0]))
            yield band._corrected(chosen, None, Silent() if index else Listener(), placed), slices

    def _noise(self, settled: dict[str, Any]) -> _native.Noise | None:
        """That of all the detector's rows, if the method of these options needs it."""
        source = self._whole_source()
        if source is None or self._has_all_rows():
            return _native.noise(
                self._normalised(Silent()).batch, encode(self._with_set_up(settled)), Silent()
            )
        everything = source.options | settled | {"rows": slice(None), "backend": "cpu"}
        return _native.noise_of_file(source.path, encode(everything), Silent())

    def _rays(self, options: dict[str, Any]) -> dict[str, Any]:
        """The beam's options, with what the files say for the rest. Empty if neither says anything."""
        rays = {name: options[name] for name in RAYS if name in options}
        if self.beam not in (None, "parallel") and "lamino" not in rays:
            distance = self.source_distance_pixels and f"{self.source_distance_pixels}px"
            rays = {"beam": self.beam, "source_distance": distance, "center_row": self.center_row} | rays
        if not rays:
            return {}
        follows_detector = "detector_pixel" in rays
        pixel_size = options.get("pixel_size", None if follows_detector else self._set_up().get("pixel_size"))
        return rays | {"pixel_size": pixel_size}

    def _with_set_up(self, settled: dict[str, Any]) -> dict[str, Any]:
        return self._set_up() | self._rays(settled) | settled | self._crop() | {"layout": None}

    def _set_up(self) -> dict[str, Any]:
        """What the files say, as options."""
        facts = {
            "pixel_size": (self.pixel_size_cm, "cm"),
            "energy": (self.energy_kev, "keV"),
            "distance": (self.distance_cm, "cm"),
        }
        known = {name: f"{value}{unit}" for name, (value, unit) in facts.items() if value is not None}
        # Line integrals that nobody has vouched for are doubted, as the command doubts them.
        is_assumed = self.values == "attenuation" and self._source and "values" not in self._source.options
        return known if is_assumed else known | {"values": self.values}

    def _crop(self) -> dict[str, Any]:
        """The option that tells work on the samples where a centre counts from."""
        return {"columns": (self.first_column, self.first_column + self.sinograms.shape[-1])}

    def _corrected(
        self, options: dict[str, Any], out: Array | None, listener: Listener, origin: Origin | None = None
    ) -> Array:
        if options.get("values", self.values) is None:
            raise ValueError(
                "values: the scan has no flats; say whether it holds transmission or attenuation"
            )
        if options.get("values") != "counts":
            return correct_series(self.sinograms, [], [], out, dict(options), listener, origin)
        flats = self._flat_series or [
            (0.0, np.full(self.projections.shape[1:], self._open_beam(listener), np.float32))
        ]
        origin = replace(origin or Origin(), exposures=self._exposures)
        return correct_series(self.sinograms, flats, self._dark_series, out, dict(options), listener, origin)

    def _open_beam(self, listener: Listener) -> float:
        """The level that stands in for flats. It is that of the whole detector's middle row."""
        source = self._whole_source()
        middle = (source.shape[0] if source else len(self.sinograms)) // 2
        row = (
            self._with_rows(source, middle, middle + 1).sinograms
            if source and not self._has_all_rows()
            else self.sinograms[middle]
        )
        return _native.open_beam(Input.real(row, "the scan").batch, listener)

    def _normalised(self, listener: Listener) -> Input:
        """Line integrals without any step, which is what the axis is sought in."""
        return Input.real(self._corrected(self._set_up(), None, listener), "the scan")

    def _whole_source(self) -> Source | None:
        """The source, unless the samples have been replaced by some of another shape."""
        source = self._source
        return source if source and self.sinograms.shape == (len(source.rows), *source.shape[1:]) else None

    def _has_all_rows(self) -> bool:
        source = self._whole_source()
        return source is None or source.rows == list(range(source.shape[0]))

    def _with_rows(self, source: Source, start: int, end: int) -> Scan:
        """Neighbouring rows from the files. Those that are in memory are taken as they are now."""
        fields = _native.read_scan(source.path, source.encoded(slice(start, end)), Silent())
        band = from_fields(fields, replace(source, rows=fields["rows"]))
        for index, row in enumerate(source.rows):
            if start <= row < end:
                band.sinograms[row - start] = self.sinograms[index]
        return band


def origin_of(angles: NDArray[Any] | None) -> Origin:
    return Origin(angles=None if angles is None else angles.tolist())


def from_fields(fields: dict[str, Any], source: Source | None) -> Scan:
    private = {f"_{name}": fields[name] for name in ("angles", "flat_series", "dark_series", "exposures")}
    public = {name: fields[name] for name in Scan.__dataclass_fields__ if not name.startswith("_")}
    return Scan(**public, **private, _source=source)


def is_path(name: str, value: object) -> bool:
    return (name == "config" or TABLE[name].kind == "path") and value != "none"


def read_scan(path: PathLike, **options: Unpack[Reading]) -> Scan:
    """Reads a scan into memory, with the input options of ``sinoray recon``.

    ``rows=slice(100, 120)`` reads only those detector rows.
    Of a ``config``, only the input options count.
    """
    chosen = given(options, Reading)
    fields = _native.read_scan(path, encode(chosen | {"backend": "cpu"}), Listener())
    # The working folder may have changed by the time that more rows are needed.
    here = os.getcwd()
    kept = {
        name: os.path.join(here, os.fsdecode(value)) if is_path(name, value) else value
        for name, value in chosen.items()
    }
    source = Source(os.path.join(here, os.fsdecode(path)), kept, fields["rows"], fields["detector_shape"])
    return from_fields(fields, source)
