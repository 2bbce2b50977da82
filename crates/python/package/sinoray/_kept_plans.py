"""The plans of recent one-call functions, kept so that a loop over slices plans only once."""

from __future__ import annotations

import ctypes
import os
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from . import _native
from ._notes import Listener, Recorder

if TYPE_CHECKING:
    from ._arrays import Native

T = TypeVar("T")
P = TypeVar("P", bound=_native.Plan | _native.Projector | _native.Filter)

MAX_PLANS = 4
#: For all kept plans together. A plan that is larger than either is not kept.
MAX_HOST_BYTES = 1 << 30
MAX_GPU_BYTES = 2 << 30


class KeptPlan(Generic[P]):
    """A native plan, with what was said when it was made and the memory that its last call left it."""

    def __init__(self, key: object, make: Callable[[Listener], P]) -> None:
        self.key = key
        self.notes = Recorder()
        self.native = make(self.notes)
        self.host_bytes = 0
        self.gpu_bytes = 0

    def run(self, source: Native, target: Native) -> None:
        self.host_bytes, self.gpu_bytes = self.native.run(source, target, Listener())

    def run_with_noise(
        self: KeptPlan[_native.Plan], noise: _native.Noise, source: Native, target: Native
    ) -> None:
        self.host_bytes, self.gpu_bytes = self.native.run_with_noise(source, target, noise, Listener())


def within_bounds(plans: list[KeptPlan[Any]]) -> bool:
    return (
        len(plans) <= MAX_PLANS
        and sum(plan.host_bytes for plan in plans) <= MAX_HOST_BYTES
        and sum(plan.gpu_bytes for plan in plans) <= MAX_GPU_BYTES
    )


class IdlePlans:
    """The plans that no call is using, the oldest first.

    A call takes its plan out, so calls on several threads each have their own and do not take turns.
    """

    def __init__(self) -> None:
        # It is reentrant, since a signal handler may call in while its own thread holds it.
        self.lock = threading.RLock()
        self.plans: list[KeptPlan[Any]] = []

    def take(self, key: object) -> KeptPlan[Any] | None:
        with self.lock:
            found = next((plan for plan in self.plans if plan.key == key), None)
            self.plans = [plan for plan in self.plans if plan is not found]
        return found

    def keep(self, plan: KeptPlan[Any]) -> None:
        if not within_bounds([plan]):
            return
        with self.lock:
            plans = [*self.plans, plan]
            while not within_bounds(plans):
                del plans[0]
            self.plans = plans

    def clear(self) -> int:
        with self.lock:
            count = len(self.plans)
            self.plans = []
        return count

    def abandon(self) -> None:
        """For a forked child. The plans' threads and GPUs are the parent's, so it must not even free them."""
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self.plans))
        self.lock = threading.RLock()
        self.plans = []


idle = IdlePlans()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=idle.abandon)


def free_plans() -> int:
    """Frees the plans that earlier calls have kept, and returns how many there were.

    :func:`fbp`, :func:`backproject`, :func:`filter_sinogram` and :func:`project` keep their last four
    plans, within 1 GiB of host memory and 2 GiB of GPU memory. sinoray frees them itself when it runs
    out of memory; call this when another library needs the room.
    """
    return idle.clear()


def making_room(work: Callable[[], T]) -> T:
    """Runs ``work``, and if memory runs out while plans are kept, once more without them."""
    try:
        return work()
    except MemoryError:
        if not free_plans():
            raise
    return work()


def with_kept_plan(
    kind: Callable[..., P], arguments: tuple[Any, ...], slices: int, use: Callable[[KeptPlan[P]], T]
) -> T:
    """Uses the plan that was kept for equal arguments, or else a new one. After an error it is not kept.

    The arguments must be values that cannot change, not arrays or the names of files.
    """
    # Buffers that were sized for another number of slices could make other batches, which a GPU may
    # round differently. A result must not depend on the calls before it.
    key = (kind, slices, arguments)
    plan = idle.take(key)
    if plan is None:
        plan = making_room(lambda: KeptPlan(key, lambda listener: kind(*arguments, listener)))
    plan.notes.replay()
    result = use(plan)
    idle.keep(plan)
    return result
