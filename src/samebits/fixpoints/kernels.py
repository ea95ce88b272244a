"""The loop of `sb.fixpoint`."""

import samebits as sb
from samebits.frontend.python.definitions import Stack


@sb.func
def bits_differ(new, old, bits, tol):
    """`bits` is the unsigned type of the size of an element's real part."""
    differs = sb.bitcast(new.real, bits) != sb.bitcast(old.real, bits)
    return differs | (sb.bitcast(new.imag, bits) != sb.bitcast(old.imag, bits))


@sb.func
def floats_differ(new, old, bits, tol):
    is_close = abs(new - old) <= tol or (new != new and old != old)
    return bits_differ(new, old, bits, tol) and not is_close


@sb.func
def integers_differ(new, old, bits, tol):
    return sb.u64(max(new, old)) - sb.u64(min(new, old)) > tol


@sb.kernel
def fixpoint(step: sb.Const, test: sb.Const, start, current: Stack, state, args, limit, tol, result, outcome):
    """`current` and `state` are one pair of states, and the first is read-only, for `step`."""
    differ, bits = test
    i = sb.global_id()
    state[0][i] = start[i]
    passes, changed = 0, True
    # With one sync in the whole kernel, `step` is compiled once.
    while True:
        converged = not sb.grid_reduce(changed, "or")
        if converged or passes == limit:
            break
        old, new = current[passes & 1], state[~passes & 1]
        new[i] = step(i, old, *args)
        changed = differ(new[i], old[i], bits, tol)
        passes += 1
    result[i] = current[passes & 1][i]
    outcome[0], outcome[1] = passes, converged


@sb.kernel
def note_failure(outcome, has_failed):
    """It outlasts a plan's later runs, each of which replaces `outcome`."""
    if not outcome[1]:
        has_failed[0] = True
