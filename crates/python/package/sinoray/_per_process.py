"""Native objects that survive pickling and forks."""

from __future__ import annotations

import os
from typing import Any, Generic, TypeVar

from . import _cufft, _native
from ._kept_plans import making_room
from ._notes import Listener, Silent

T = TypeVar("T")


class PerProcess(Generic[T]):
    """A native object, made again in each process: it cannot be pickled, and a fork lacks its threads."""

    def __init__(self, kind: type[T], *arguments: Any) -> None:
        self._kind = kind.__name__
        self._arguments = arguments
        self._made: dict[int, T] = {}
        self._make(Listener())

    def _make(self, listener: Listener) -> None:
        kind = getattr(_native, self._kind)
        self._made[os.getpid()] = making_room(lambda: kind(*self._arguments, listener))

    def get(self) -> T:
        if os.getpid() not in self._made:
            _cufft.load_from_wheel()
            self._make(Silent())
        return self._made[os.getpid()]

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_made": {}}
