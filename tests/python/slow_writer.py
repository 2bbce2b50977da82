"""A camera in a process of its own. It writes the usual scan, and waits for a line at each stage.

It prints how many views are whole when it stops. One more is then half written.
"""

import io
import sys
from pathlib import Path

import h5py
import numpy as np
import tifffile

from helpers import DARKS, DATA, DEGREES, FLATS, ROWS, VIEWS

STOPS = (5, 22, VIEWS - 1)


def pause(views):
    print(views, flush=True)
    sys.stdin.readline()


def write_folder(folder, is_reserved):
    folder.mkdir()
    for name, frames in {"dark": DARKS, "flat": FLATS}.items():
        for number, frame in enumerate(frames):
            tifffile.imwrite(folder / f"{name}_{number}.tif", frame)
    pause(0)
    for view, frame in enumerate(DATA):
        encoded = io.BytesIO()
        tifffile.imwrite(encoded, frame)
        whole = encoded.getvalue()
        cut = len(whole) - frame.nbytes // 3
        with open(folder / f"p_{view}.tif", "wb", buffering=0) as file:
            if is_reserved:
                file.truncate(len(whole))
            file.write(whole[:cut])
            if view in STOPS:
                # Another thread of the camera is quicker with the next one.
                if view + 1 < VIEWS:
                    tifffile.imwrite(folder / f"p_{view + 1}.tif", DATA[view + 1])
                pause(view)
            file.write(whole[cut:])


def growing(file, name, like, **storage):
    shape = like.shape[1:]
    return file.create_dataset(
        name, (0, *shape), like.dtype, maxshape=(None, *shape), **{"chunks": (1, *shape)} | storage
    )


def append(dataset, value):
    dataset.resize(len(dataset) + 1, axis=0)
    dataset[-1] = value
    dataset.flush()


def write_views(data, first, after_each=lambda view: None):
    for view, frame in enumerate(DATA):
        if len(data) == first + view:
            data.resize(first + view + 1, axis=0)
        if view in STOPS:
            data[first + view, : 2 * ROWS // 3] = frame[: 2 * ROWS // 3]
            data.flush()
            pause(view)
        data[first + view] = frame
        data.flush()
        after_each(view)


def write_exchange(path, kind):
    with h5py.File(path, "w", libver="latest") as file:
        file["exchange/data_dark"] = DARKS
        flats = growing(file, "exchange/data_white", FLATS)
        if kind == "reserved":
            data = file.create_dataset("exchange/data", DATA.shape, "u2", chunks=(4, 8, 50))
            file.create_dataset("exchange/theta", data=DEGREES).attrs["units"] = "degrees"
        else:
            data = growing(file, "exchange/data", DATA, compression="gzip" if kind == "stated" else None)
        if kind == "stated":
            for name, value in {"start": 0.0, "step": 180 / VIEWS, "num_angles": VIEWS}.items():
                file[f"process/acquisition/rotation/{name}"] = value
        file.swmr_mode = True
        for flat in FLATS:
            append(flats, flat)
        pause(0)
        write_views(data, 0)


def write_nxtomo(path, is_planned):
    keys = np.repeat([2, 1, 0], [len(DARKS), len(FLATS), VIEWS])
    degrees = np.r_[np.zeros(len(keys) - VIEWS), DEGREES]
    lists = {"entry/instrument/detector/image_key": keys, "entry/sample/rotation_angle": degrees}
    with h5py.File(path, "w", libver="latest") as file:
        data = growing(file, "entry/instrument/detector/data", DATA)
        for name, values in lists.items():
            file.create_dataset(name, data=values) if is_planned else growing(
                file, name, values, chunks=(16,)
            )
        file["entry/sample/rotation_angle"].attrs["units"] = "degree"
        file.swmr_mode = True

        def describe(frame):
            for name, values in lists.items():
                if not is_planned:
                    append(file[name], values[frame])

        for number, frame in enumerate([*DARKS, *FLATS]):
            append(data, frame)
            describe(number)
        pause(0)
        first = len(data)
        write_views(data, first, lambda view: describe(first + view))


WRITERS = {
    "folder": lambda path: write_folder(path, False),
    "folder-reserved": lambda path: write_folder(path, True),
    "exchange": lambda path: write_exchange(path, "bare"),
    "exchange-stated": lambda path: write_exchange(path, "stated"),
    "exchange-reserved": lambda path: write_exchange(path, "reserved"),
    "nxtomo": lambda path: write_nxtomo(path, False),
    "nxtomo-planned": lambda path: write_nxtomo(path, True),
}

if __name__ == "__main__":
    WRITERS[sys.argv[1]](Path(sys.argv[2]))
