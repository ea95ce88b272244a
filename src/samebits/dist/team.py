"""The ranks of one communicator: how they agree, and how they talk.

Every call that ranks make together opens with an agreement, which is one small all-reduce. Ranks that fail,
leave or do different things all learn of it there, and none waits for a message that will never come.
"""

from __future__ import annotations

import atexit
import functools
import hashlib
import itertools
import pickle
import sys
import time
import weakref
from array import array
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np

from samebits import launcher, system
from samebits.dist.placement import RankPlacement, seat
from samebits.dist.world import communicator, mpi
from samebits.errors import Error, LaunchError
from samebits.runtime.recorder import RECORDER
from samebits.runtime.views import View
from samebits.source import caller_span

T = TypeVar("T")

_QUICK_POLLS = 30  # some microseconds
_EAGER_SECONDS = 0.005  # after this long, a rank that waits sleeps between polls
_LONGEST_NAP = 0.002
_ASKING_SECONDS = 2
_SHORT_BYTES = 1 << 16
_MESSAGE_BYTES = 1 << 30  # older MPI libraries count in 32 bits
_ROWS_TAG, _OBJECT_TAG = 0, 1
DETAILS = "\0"  # starts a further part of an intent, which is shown only if the first parts are alike
_LEAVING = "the end of its program"


class Intent:
    """What a rank is about to do, in words that must be the same on all."""

    def __init__(self, text: str) -> None:
        self.text = text


class Team:
    """Get one from `team_of`."""

    def __init__(self, comm: Any) -> None:
        self._mpi = mpi()
        self.rank, self.size = int(comm.rank), int(comm.size)
        self._comm, request = comm.Idup()  # so that no message of the user's can be taken for ours
        _poll(functools.partial(_has_formed, comm, request, time.monotonic()), patient=True)
        weakref.finalize(self, _free, self._comm).atexit = False  # MPI has only some thousands
        self._votes = array("q", (0, 0, 0))
        self._ballot_box = [self._votes, self._mpi.INT64_T]
        self._vote = self._mpi.Request()
        self._serial = 0
        self._arrays: weakref.WeakSet[Any] = weakref.WeakSet()
        self.placement = RankPlacement(self._comm.allgather(seat()), self.rank)

    def enrol(self, array: Any) -> int:
        """Gives a distributed array's serial number."""
        self._arrays.add(array)
        self._serial += 1
        return self._serial

    # Agreement

    def agree(self, intent: str, error: Exception | None = None) -> None:
        """Raise, on every rank, the lowest rank's error, or else a complaint if the intents differ."""
        self.propose(intent, error)
        self.conclude()

    def propose(self, intent: str, error: Exception | None = None, *, confer: bool = False) -> None:
        """Open an agreement. `confer` asks for another one after the work."""
        votes, self._intent, self._error = self._votes, intent, error
        (votes[0], votes[1]), votes[2] = _FAILED if error else _ballot(intent), confer
        if self.size > 1:
            self._vote = self._comm.Iallreduce(self._mpi.IN_PLACE, self._ballot_box, self._mpi.MAX)

    def has_answer(self) -> bool:
        return bool(self._vote.Test())

    def conclude(self) -> bool:
        """Wait for the open agreement, and raise as `agree` does. Gives whether any rank asked to confer."""
        if not self._vote.Test():
            _poll(self._vote.Test, patient=True)
        if self._votes[0] != -self._votes[1]:
            raise self._verdict()
        return bool(self._votes[2])

    @contextmanager
    def together(self, text: str) -> Iterator[Intent]:
        """Work that sends no message, and then an agreement. The block may add to the intent."""
        intent, failure = Intent(text), None
        try:
            refuse_recording()
            yield intent
        except Exception as error:
            failure = error
        self.agree(intent.text, failure)

    def _verdict(self) -> Exception:
        error, self._error = self._error, None
        for each in self._arrays:  # a launch may have begun to write before its ranks had agreed
            each._is_stale = True
        reports = self._comm.allgather((self._intent, _portable(error)))
        for rank, (_, failure) in enumerate(reports):
            if failure:
                return error if error and rank == self.rank else failure
        first = reports[0][0]
        rank, other = next((rank, text) for rank, (text, _) in enumerate(reports) if text != first)
        return _disagreement(first, other, rank)

    # Messages. Each of these comes after an agreement.

    def prepare_messages(
        self, sends: Sequence[tuple[int, View]], receives: Sequence[tuple[int, View]]
    ) -> list[Any]:
        """Persistent requests for C-contiguous host arrays, which both ends list in one order."""
        return [
            prepare(piece, rank, _ROWS_TAG)
            for prepare, parcels in ((self._comm.Recv_init, receives), (self._comm.Send_init, sends))
            for rank, view in parcels
            for piece in _pieces_of(view)
        ]

    def broadcast_into(self, view: View, root: int) -> None:
        self.wait([self._comm.Ibcast(piece, root) for piece in _pieces_of(view)], view.nbytes)

    def reduce_in_place(self, integers: View, op: str) -> None:
        """Combine a C-contiguous array over all ranks, by "SUM", which wraps, or by "BOR"."""
        for piece in _pieces_of(integers):
            words = piece.view(f"u{integers.itemsize}")
            self.wait(
                [self._comm.Iallreduce(self._mpi.IN_PLACE, words, getattr(self._mpi, op))], words.nbytes
            )

    def broadcast(self, value: T, root: int) -> T:
        if self.size == 1:
            return value
        data = np.frombuffer(bytearray(pickle.dumps(value) if self.rank == root else b""), np.uint8)
        self.broadcast_into(length := np.array([data.size]), root)
        self.broadcast_into(data := data if self.rank == root else np.empty(length[0], np.uint8), root)
        return value if self.rank == root else pickle.loads(data.data)

    def merge_before(self, own: T, merge: Callable[[T, T], T], *, reverse: bool = False) -> T | None:
        """The values of all earlier ranks, merged in order in log2(size) rounds. None on the first rank."""
        before, distance = None, -1 if reverse else 1
        while abs(distance) < self.size:
            source, target = self.rank - distance, self.rank + distance
            requests = [self._comm.isend(own, target, _OBJECT_TAG)] if 0 <= target < self.size else []
            if 0 <= source < self.size:
                earlier = self.receive(source)
                before, own = earlier if before is None else merge(earlier, before), merge(earlier, own)
            self.wait(requests)
            distance *= 2
        return before

    def merge_all(self, own: T, merge: Callable[[T, T], T]) -> T:
        """All ranks' values, merged in order."""
        before, last = self.merge_before(own, merge), self.size - 1
        return self.broadcast(own if before is None or self.rank != last else merge(before, own), last)

    def send(self, value: object, target: int) -> None:
        self.wait([self._comm.isend(value, target, _OBJECT_TAG)])

    def receive(self, source: int) -> Any:
        return _poll(lambda: self._comm.improbe(source, _OBJECT_TAG), patient=True).recv()

    def wait(self, requests: list[Any], nbytes: int = 0) -> None:
        """Long messages move only while MPI is polled, so a wait for those never sleeps."""
        if not self._mpi.Request.Testall(requests):
            _poll(functools.partial(self._mpi.Request.Testall, requests), patient=nbytes <= _SHORT_BYTES)


def _disagreement(first: str, other: str, rank: int) -> LaunchError:
    """Between the intents of rank 0 and of another."""
    (call, *parts), (other_call, *other_parts) = first.split(DETAILS), other.split(DETAILS)
    if call != other_call:
        why = f"the ranks disagree: rank 0 is at {call}, but rank {rank} is at {other_call}"
        fix = "make the same calls on every rank, in the same order and with the same shapes"
    else:
        pairs = itertools.zip_longest(parts, other_parts, fillvalue="there is no more")
        part, other_part = next(pair for pair in pairs if pair[0] != pair[1])
        why = f"the ranks disagree at {call}: on rank 0 {part}, but on rank {rank} {other_part}"
        fix = "give every rank the same values: seed random numbers alike, or broadcast rank 0's with mpi4py"
    return LaunchError(why, caller_span(), fix)


def _has_formed(comm: Any, request: Any, start: float) -> bool:
    """A rank that has left will never join. Asking costs the launcher a message, so it is done rarely."""
    if request.Test():
        return True
    if time.monotonic() - start > _ASKING_SECONDS:
        time.sleep(_ASKING_SECONDS / 10)
        if (rank := launcher.first_to_have_left(comm)) is not None and not request.Test():
            why = f"rank {rank} is at {_LEAVING}, and has not made this first call of sb.dist"
            raise LaunchError(why, caller_span(), "make the same calls on every rank")
    return False


def _free(comm: Any) -> None:
    if not mpi().Is_finalized():
        comm.Free()


def _poll(test: Callable[[], Any], *, patient: bool) -> Any:
    """MPI's own waits spin, and so starve the very rank that they wait for when cores are short."""
    for _ in range(_QUICK_POLLS):
        if outcome := test():
            return outcome
    start = time.perf_counter()
    while not (outcome := test()):
        if patient and (waited := time.perf_counter() - start) > _EAGER_SECONDS:
            time.sleep(min(waited / 50, _LONGEST_NAP))
        else:
            system.yield_core()
    return outcome


def _pieces_of(view: View) -> list[View]:
    flat = view.reshape(-1, copy=False).view(np.uint8)
    return [flat[start : start + _MESSAGE_BYTES] for start in range(0, flat.size, _MESSAGE_BYTES)]


_FAILED = (1 << 62, 0)


@functools.lru_cache(maxsize=1024)
def _ballot(intent: str) -> tuple[int, int]:
    number = int.from_bytes(hashlib.sha256(intent.encode(errors="surrogatepass")).digest()[:7])
    return number, -number


def _portable(error: Exception | None) -> Exception | None:
    """An error that another process can unpickle."""
    try:
        pickle.loads(pickle.dumps(error))
    except Exception:
        return Error(str(error))
    return error


def refuse_recording() -> None:
    if RECORDER.get():
        why = "a plan cannot record calls on distributed arrays, since they send messages"
        raise LaunchError(why, caller_span(), "make these calls in an ordinary loop")


_teams: list[Team] = []  # those whose communicators the user has not freed


@functools.cache
def _team_key() -> int:
    atexit.register(_leave)
    # A program may also end MPI itself, which starts by deleting this communicator's attributes.
    mpi().COMM_SELF.Set_attr(mpi().Comm.Create_keyval(delete_fn=lambda *_: _leave()), None)
    return int(mpi().Comm.Create_keyval(delete_fn=lambda comm, key, team: _teams.remove(team)))


def team_of(comm: Any) -> Team:
    """The first call for a communicator is made by all its ranks together."""
    comm = communicator(comm)
    team: Team | None = comm.Get_attr(_team_key())
    if team is None:
        _teams.append(team := Team(comm))
        comm.Set_attr(_team_key(), team)
    return team


def rank(comm: Any = None) -> int:
    """This process's number, from 0.

    >>> sb.dist.rank()  # under `mpiexec -n 3`, one process each gives 0, 1 and 2
    0
    """
    return int(_started(comm).rank)


def size(comm: Any = None) -> int:
    """The number of ranks, which is 1 without a launcher.

    >>> sb.dist.size()  # 3 under `mpiexec -n 3`
    1
    """
    return int(_started(comm).size)


def _started(comm: Any) -> Any:
    """Ranks start MPI together. If that falls to us, they form a team too, and so notice one that leaves."""
    if "mpi4py.MPI" not in sys.modules:
        team_of(None)
    return communicator(comm)


@functools.cache  # it runs once
def _leave() -> None:
    """Answer every agreement with "I have left", until all ranks say so."""
    if mpi().Is_finalized():
        return
    launcher.announce_leaving()
    waiting = _teams.copy()
    for team in waiting:
        team.propose(_LEAVING)
    while waiting:
        team = _poll(lambda: next(filter(Team.has_answer, waiting), None), patient=True)
        try:
            team.conclude()
            waiting.remove(team)
        except Exception:  # it is for the ranks that are still at work to report
            team.propose(_LEAVING)
