"""The derivatives of operations on each element. One rule serves both modes, since the Jacobian is diagonal.

Every product of the chain rule is `scaled`, so that a zero stays zero. That is why the side of a `select`
that was not chosen adds nothing, even where its own derivative is infinite or a NaN.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from samebits.tape.derivatives.refusals import no_derivative
from samebits.tape.derivatives.sums import widened
from samebits.tape.ir.builder import Operand
from samebits.tape.ir.complexes import PartsBuilder
from samebits.tape.ir.nodes import Node

_LN2, _LN10 = math.log(2), math.log(10)
_DIGAMMA_SHIFT = 10  # From here on, these terms of the asymptotic series give every digit of an f64.
_DIGAMMA_SERIES = 1 / 12, -1 / 120, 1 / 252, -1 / 240, 1 / 132, -691 / 32760, 1 / 12


class _Term:
    """A node with arithmetic operators, so that a rule reads as its formula."""

    def __init__(self, b: PartsBuilder, node: Node) -> None:
        self.b, self.node = b, node

    def op(self, name: str, *operands: _Term | float) -> _Term:
        given: list[Operand] = [each.node if isinstance(each, _Term) else each for each in operands]
        return _Term(self.b, self.b.op(name, *given))

    def then(self, function: str, *others: _Term) -> _Term:
        operands = [self.node, *(each.node for each in others)]
        return _Term(self.b, self.b.apply(function, operands, self.node.type))

    def __add__(self, other: _Term | float) -> _Term:
        return self.op("add", self, other)

    def __sub__(self, other: _Term | float) -> _Term:
        return self.op("sub", self, other)

    def __rsub__(self, other: float) -> _Term:
        return self.op("sub", other, self)

    def __mul__(self, other: _Term | float) -> _Term:
        return self.op("mul", self, other)

    def __truediv__(self, other: _Term | float) -> _Term:
        return self.op("div", self, other)

    def __rtruediv__(self, other: float) -> _Term:
        return self.op("div", other, self)

    def __neg__(self) -> _Term:
        return self.op("neg", self)

    def scaled(self, other: _Term) -> _Term:
        return _Term(self.b, self.b.scaled(self.node, other.node))


def _digamma(x: _Term) -> _Term:
    is_negative = x.op("lt", x, 0)
    positive = x.op("select", is_negative, 1 - x, x)
    far = positive + _DIGAMMA_SHIFT
    square = 1 / (far * far)
    series = square * _DIGAMMA_SERIES[-1]
    for coefficient in _DIGAMMA_SERIES[-2::-1]:
        series = square * (series + coefficient)
    value = far.then("log") - 0.5 / far - series
    for step in reversed(range(_DIGAMMA_SHIFT)):
        value = value - 1 / (positive + step)
    reflection = math.pi / ((x - x.then("round")) * math.pi).then("tan")
    return x.op("select", is_negative, value - reflection, value)


def _over_square_length(side: _Term, other: _Term) -> _Term:
    inverse = 1 / side.then("hypot", other)
    return side.scaled(inverse).scaled(inverse)


def _gaussian(x: _Term) -> _Term:
    return (-(x * x)).then("exp") * (2 / math.sqrt(math.pi))


# The partial derivative by each operand, from the operands and then the result.
_PARTIALS: dict[str, Sequence[Callable[..., _Term | float]]] = {
    "mul": (lambda x, y, z: y, lambda x, y, z: x),
    "scale": (lambda x, y, z: y, lambda x, y, z: x),
    "fma": (lambda x, y, c, z: y, lambda x, y, c, z: x, lambda x, y, c, z: 1),
    "mod": (lambda x, y, z: 1, lambda x, y, z: -x.op("floordiv", x, y)),
    "fmod": (lambda x, y, z: 1, lambda x, y, z: ((z - x) / y).then("round")),
    "sqrt": (lambda x, y: 0.5 / y,),
    "cbrt": (lambda x, y: (1 / 3) / (y * y),),
    "hypot": (lambda x, y, z: x.scaled(1 / z), lambda x, y, z: y.scaled(1 / z)),
    "power": (lambda x, y, z: y.scaled(x.then("power", y - 1)), lambda x, y, z: z.scaled(x.then("log"))),
    "exp": (lambda x, y: y,),
    "exp2": (lambda x, y: y * _LN2,),
    "expm1": (lambda x, y: x.then("exp"),),
    "log": (lambda x, y: 1 / x,),
    "log2": (lambda x, y: (1 / _LN2) / x,),
    "log10": (lambda x, y: (1 / _LN10) / x,),
    "log1p": (lambda x, y: 1 / (x + 1),),
    "sin": (lambda x, y: x.then("cos"),),
    "cos": (lambda x, y: -x.then("sin"),),
    "tan": (lambda x, y: y * y + 1,),
    "arcsin": (lambda x, y: 1 / ((1 - x) * (x + 1)).then("sqrt"),),
    "arccos": (lambda x, y: -1 / ((1 - x) * (x + 1)).then("sqrt"),),
    "arctan": (lambda x, y: 1 / (x * x + 1),),
    "arctan2": (lambda y, x, z: _over_square_length(x, y), lambda y, x, z: -_over_square_length(y, x)),
    "sinh": (lambda x, y: x.then("cosh"),),
    "cosh": (lambda x, y: x.then("sinh"),),
    "tanh": (lambda x, y: (1 - y) * (y + 1),),
    "arcsinh": (lambda x, y: 1 / y.then("cosh"),),
    "arccosh": (lambda x, y: 1 / ((x - 1).then("sqrt") * (x + 1).then("sqrt")),),
    "arctanh": (lambda x, y: 1 / ((1 - x) * (x + 1)),),
    **dict.fromkeys(("radians", "deg2rad"), (lambda x, y: math.pi / 180,)),
    **dict.fromkeys(("degrees", "rad2deg"), (lambda x, y: 180 / math.pi,)),
    "erf": (lambda x, y: _gaussian(x),),
    "erfc": (lambda x, y: -_gaussian(x),),
    "gamma": (lambda x, y: y * _digamma(x),),
    "lgamma": (lambda x, y: _digamma(x),),
}


def chained(b: PartsBuilder, op: str, operands: Sequence[Node], result: Node, position: int, t: Node) -> Node:
    """`t` times the partial derivative by the operand at this position, which broadcast.

    Casts and complex parts change the type, and so differ between the modes: they are not here.
    """
    x, other = operands[position], operands[position - 1]
    match op:
        case "add":
            return t
        case "sub" | "neg":
            return b.op("neg", t) if position or op == "neg" else t
        case "div":  # in two steps, since the result over the divisor may underflow
            t = b.scaled(t, (1 / _Term(b, operands[1])).node)
            return b.scaled(t, b.op("neg", result)) if position else t
        case "select":
            return b.op("select", operands[0], *((t, 0) if position == 1 else (0, t)))
        case "abs" | "copysign":
            x = widened(b, x)
            is_flipped = b.op("lt", x, 0)
            if op == "copysign":
                is_flipped = b.op("xor", is_flipped, b.op("lt", widened(b, result), 0))
            return b.op("select", b.op("eq", x, 0), 0, b.op("select", is_flipped, b.op("neg", t), t))
        case "min" | "max" | "fmin" | "fmax":
            loses = b.op("lt", *((x, other) if op == "max" else (other, x)))
            loses = b.op("ne", x, result) if op.startswith("f") else loses
            return b.op("select", loses, 0, b.op("select", b.op("eq", x, other), b.op("mul", t, 0.5), t))
    if op not in _PARTIALS:
        raise no_derivative(f"`{op}`", b.span)
    partial = _PARTIALS[op][position](*(_Term(b, each) for each in (*operands, result)))
    return b.scaled(t, partial.node if isinstance(partial, _Term) else partial)
