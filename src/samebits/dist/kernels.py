"""One pass of a fixpoint, and the checksum of a replicated array."""

import samebits as sb


@sb.kernel
def fixpoint(step: sb.Const, test: sb.Const, current, state, args, tol, changed):
    differ, bits = test
    i = sb.global_id()
    state[i] = step(i, current, *args)
    if differ(state[i], current[i], bits, tol):
        changed[0] = 1


@sb.kernel(bounds="unchecked")
def checksum(words, strip: sb.Const, total):
    """Each word is mixed with its position by a bijection, so a change in any one always shows."""
    first, part = sb.global_id() * strip, sb.u64(0)
    for at in range(first, min(first + strip, len(words))):
        mixed = sb.u64(words[at]) + sb.u64(at) * sb.u64(0x9E3779B97F4A7C15)
        mixed = (mixed ^ (mixed >> 32)) * sb.u64(0x5851F42D4C957F2D)
        part += mixed ^ (mixed >> 29)
    sb.atomic_add(total, 0, part)
