"""Writes Microsoft's compound files ([MS-CFB], version 4), in which Zeiss stores scans."""

import struct
from itertools import pairwise

SECTOR, SMALL_SECTOR = 4096, 64
FREE, END, OF_TABLE = 0xFFFFFFFF, 0xFFFFFFFE, 0xFFFFFFFD


class Sectors:
    """Chains of sectors, with the table that links them."""

    def __init__(self, size):
        self.size, self.data, self.links = size, bytearray(), []

    def add(self, data):
        first, count = len(self.links), -(-len(data) // self.size)
        self.data += data.ljust(count * self.size, b"\0")
        self.links += [*range(first + 1, first + count), END][:count]
        return first if count else END


def table(links, length):
    return struct.pack(f"<{len(links)}I", *links).ljust(length, b"\xff")


def write_compound_file(path, streams):
    """Each stream is named `folder/name`."""
    large, small = Sectors(SECTOR), Sectors(SMALL_SECTOR)
    names = ["", *sorted({name.split("/")[0] for name in streams}), *streams]
    first = {name: (large if len(data) >= SECTOR else small).add(data) for name, data in streams.items()}
    first[""] = large.add(bytes(small.data))
    small_table_sectors = -(-4 * len(small.links) // SECTOR)
    small_table = large.add(table(small.links, small_table_sectors * SECTOR))

    # A folder's entries form a search tree. Here each has only a right sibling.
    child, right = {}, {}
    for folder in names[: len(names) - len(streams)]:
        within = [name for name in names[1:] if name.rpartition("/")[0] == folder]
        within.sort(key=lambda name: (len(name), name.upper()))
        child[folder] = names.index(within[0])
        right |= {name: names.index(after) for name, after in pairwise(within)}
    entries = b""
    for name in names:
        text = ((name.rpartition("/")[2] or "Root Entry") + "\0").encode("utf-16-le")
        kind, size = (2, len(streams[name])) if name in streams else (1, 0) if name else (5, len(small.data))
        relatives = (FREE, right.get(name, FREE), child.get(name, FREE))
        entries += struct.pack(
            "<64sHBB3I36xIQ", text, len(text), kind, 1, *relatives, first.get(name, 0), size
        )
    entries += struct.pack("<68x3I48x", FREE, FREE, FREE) * (-len(names) % 32)
    directory = large.add(entries)

    tables = [len(large.links) + index for index in range(len(large.links) // 1023 + 1)]
    header = struct.pack("<8s16x5H6x", bytes.fromhex("d0cf11e0a1b11ae1"), 0x3E, 4, 0xFFFE, 12, 6)
    counts = (
        len(entries) // SECTOR,
        len(tables),
        directory,
        0,
        SECTOR,
        small_table,
        small_table_sectors,
        END,
        0,
    )
    header += struct.pack("<9I", *counts) + table(tables, 436)
    links = table(large.links + [OF_TABLE] * len(tables), len(tables) * SECTOR)
    path.write_bytes(header.ljust(SECTOR, b"\0") + large.data + links)
