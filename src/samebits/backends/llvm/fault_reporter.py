"""The function through which compiled code writes a fault into the record of `backends.fault_record`."""

from __future__ import annotations

from samebits.backends.llvm.code import Reg
from samebits.backends.llvm.machine import Machine

_REPORTER = """
define internal {convention} void @{symbol}(
    ptr %record, i64 %serial, i64 %site, i64 %turn, i64 %thread{parameters}) cold noinline nounwind {{
  %rank = xor i64 %thread, -1
  %best = getelementptr i64, ptr %record, i64 1
  %lock = getelementptr i64, ptr %record, i64 2
  %known = load atomic i64, ptr %best monotonic, align 8
  %promising = icmp ugt i64 %rank, %known
  br i1 %promising, label %claim, label %done
claim:
  %claimed = cmpxchg ptr %record, i64 0, i64 %serial monotonic monotonic
  %owner = extractvalue {{i64, i1}} %claimed, 0
  %free = extractvalue {{i64, i1}} %claimed, 1
  %own = icmp eq i64 %owner, %serial
  %ours = or i1 %free, %own
  br i1 %ours, label %date, label %done
date:
  %phase.at = getelementptr i64, ptr %record, i64 3
  %phase = xor i64 %turn, -1
  %earliest = atomicrmw umax ptr %phase.at, i64 %phase monotonic
  %late = icmp ugt i64 %earliest, %phase
  br i1 %late, label %done, label %compete
compete:
  %before = atomicrmw umax ptr %best, i64 %rank monotonic
  %lowest = icmp ugt i64 %rank, %before
  br i1 %lowest, label %wait, label %done
wait:
  %latest = load atomic i64, ptr %best monotonic, align 8
  %leading = icmp eq i64 %latest, %rank
  br i1 %leading, label %try, label %done
try:
  %held = atomicrmw xchg ptr %lock, i64 1 monotonic
  %got = icmp eq i64 %held, 0
  br i1 %got, label %locked, label %wait
locked:
  fence seq_cst
  %final = load atomic i64, ptr %best monotonic, align 8
  %still = icmp eq i64 %final, %rank
  br i1 %still, label %write, label %unlock
write:
{stores}
  br label %unlock
unlock:
  fence seq_cst
  store atomic i64 0, ptr %lock monotonic, align 8
  br label %done
done:
  ret void
}}"""


def report_fault(machine: Machine, site: int, args: list[Reg]) -> None:
    index = args[2:]
    symbol = f"fault{len(index)}"
    words = ["%site", *(f"%index{axis}" for axis in range(len(index)))]
    machine.code.declarations[symbol] = _REPORTER.format(
        convention=machine.cold_convention,
        symbol=symbol,
        parameters="".join(f", i64 {word}" for word in words[1:]),
        stores="\n".join(
            f"  {word}.at = getelementptr i64, ptr %record, i64 {position}\n"
            f"  store atomic i64 {word}, ptr {word}.at monotonic, align 8"
            for position, word in enumerate(words, 4)
        ),
    )
    arguments = ", ".join(map(str, [*machine.fault_record(), f"i64 {site}", *args]))
    machine.code.emit(f"call {machine.cold_convention} void @{symbol}({arguments})")
