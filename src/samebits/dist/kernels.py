"""One pass of a fixpoint."""

import samebits as sb


@sb.kernel
def fixpoint(step: sb.Const, test: sb.Const, current, following, args, tol, changed):
    differ, bits = test
    i = sb.global_id()
    following[i] = step(i, current, *args)
    if differ(following[i], current[i], bits, tol):
        changed[0] = 1
