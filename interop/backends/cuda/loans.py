"""Dropped memory that a borrower may still be working on. See `borrowers.py`."""

import itertools
from collections import deque
from typing import Any, NamedTuple

from interop.backends.cuda.borrowers import Borrower, Fence
from interop.core.native import Device

# Asking a framework takes a call for each of its streams, or a computation. So it is asked once
# for this many buffers, or bytes.
MOST_BUFFERS = 64
MOST_BYTES = 16 << 20


class _Loan(NamedTuple):
    entry: Any
    nbytes: int
    device: Device
    borrowers: list[Borrower]


class Loans:
    """Any thread may call these. Each takes what it works on out of its queue first."""

    def __init__(self) -> None:
        self._unfenced: list[_Loan] = []
        self._fenced: deque[tuple[list[Fence], list[_Loan]]] = deque()

    def __bool__(self) -> bool:
        return bool(self._unfenced or self._fenced)

    def add(self, entry: Any, nbytes: int, device: Device, borrowers: list[Borrower]) -> None:
        self._unfenced.append(_Loan(entry, nbytes, device, borrowers))

    def is_due(self) -> bool:
        """Whether `collect` has anything to do, if it is not to wait."""
        return bool(self._fenced) or self._is_full()

    def collect(self, *, wait: bool) -> list[Any]:
        """Takes out the entries that their borrowers have finished with."""
        if self._unfenced and (wait or self._is_full()):
            self._fence()
        finished: list[Any] = []
        for batch in list(self._fenced):
            fences, loans = batch
            if wait:
                for fence in fences[:]:
                    fence.wait()
            else:
                fences[:] = itertools.dropwhile(lambda fence: fence.is_done(), fences[:])
                if fences:
                    break
            if self._fenced and self._fenced[0] is batch:
                self._fenced.popleft()
                finished += (loan.entry for loan in loans)
        return finished

    def _is_full(self) -> bool:
        loans = self._unfenced
        return len(loans) >= MOST_BUFFERS or sum(loan.nbytes for loan in loans) >= MOST_BYTES

    def _fence(self) -> None:
        loans, self._unfenced = self._unfenced, []
        try:
            lent = {(borrower, loan.device) for loan in loans for borrower in loan.borrowers}
            fences = [borrower.fences(device) for borrower, device in lent]
            if None not in fences:
                self._fenced.append(([fence for each in fences for fence in each or ()], loans))
                loans = []
        finally:
            self._unfenced += loans
