"""One pass of a fixpoint."""

import samebits as sb


@sb.kernel
def fixpoint(step: sb.Const, test: sb.Const, current, state, args, tol, changed):
    differ, bits = test
    i = sb.global_id()
    state[i] = step(i, current, *args)
    if differ(state[i], current[i], bits, tol):
        changed[0] = 1
