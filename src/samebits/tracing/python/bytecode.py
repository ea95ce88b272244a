"""Decode CPython's bytecode into a few instructions of our own. All that differs between versions is here.

Most opcodes become `apply`: a call of one of Python's own functions on the top of the stack. So `a[i] + 1` is

    load a, load i, apply (operator.getitem, 2), constant 1, apply (operator.add, 2)
"""

from __future__ import annotations

import dis
import operator
import sys
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

NULL: Any = object()  # CPython's filler on the stack, and what an unset variable holds

_VERSION = sys.version_info[:2]
NEWEST_VERSION = 3, 15
_ITERATOR_SLOTS = 2 if _VERSION >= (3, 15) else 1
_EXIT_SLOTS = 2 if _VERSION >= (3, 14) else 1  # those that hold a `with` block's `__exit__`


class Handler(NamedTuple):
    """Where an exception goes, with the stack cut to `depth` and, if it `pads`, one filler on top."""

    target: int
    depth: int
    pads: bool


class Instruction(NamedTuple):
    """A jump's `target` is an instruction's position. `offset` is the opcode's, which gives the line."""

    name: str
    argument: Any = None
    target: int | None = None
    offset: int = 0
    handler: Handler | None = None


def decode(code: CodeType) -> list[Instruction]:
    bytecode = dis.Bytecode(code)
    entries = bytecode.exception_entries  # type: ignore[attr-defined]
    decoded: list[Instruction] = []
    positions: dict[int, int] = {}
    keywords: tuple[str, ...] = ()
    for opcode in bytecode:
        positions[opcode.offset] = len(decoded)
        if opcode.opname == "KW_NAMES":
            keywords = code.co_consts[opcode.arg or 0]
            continue
        entry = next((each for each in entries if each.start <= opcode.offset < each.end), None)
        handler = entry and Handler(entry.target, entry.depth, entry.lasti)
        for step in _steps(opcode, keywords):
            decoded.append(Instruction(*step)._replace(offset=opcode.offset, handler=handler))
        keywords = () if opcode.opname == "CALL" else keywords
        if _ends_with_first_extent(decoded):
            decoded[-3] = decoded[-3]._replace(argument=(getattr_for_first_item, 2))
    return [
        each._replace(
            target=None if each.target is None else positions[each.target],
            handler=each.handler and each.handler._replace(target=positions[each.handler.target]),
        )
        for each in decoded
    ]


def getattr_for_first_item(owner: Any, name: str) -> Any:
    """`getattr` in `a.shape[0]`, which is known even where the number of axes is not."""
    return getattr(owner, name)


def _ends_with_first_extent(decoded: list[Instruction]) -> bool:
    steps = [each[:2] for each in decoded[-4:]]
    if steps[-2:] != [("constant", 0), ("apply", (operator.getitem, 2))]:
        return False
    return steps[:2] == [("constant", "shape"), ("apply", (getattr, 2))]


def variables_of(code: CodeType) -> list[str]:
    """In the order in which instructions number them."""
    cells = [name for name in code.co_cellvars if name not in code.co_varnames]
    return [*code.co_varnames, *cells, *code.co_freevars]


_OPERATORS = {
    **{"+": "add", "-": "sub", "*": "mul", "/": "truediv", "//": "floordiv", "%": "mod", "**": "pow"},
    **{"@": "matmul", "&": "and", "|": "or", "^": "xor", "<<": "lshift", ">>": "rshift"},
}
_FUNCTIONS = {
    **{symbol: f"__{name}__" for symbol, name in _OPERATORS.items()},
    **{f"{symbol}=": f"__i{name}__" for symbol, name in _OPERATORS.items()},
    **{"<": "lt", "<=": "le", "==": "eq", "!=": "ne", ">": "gt", ">=": "ge", "[]": "getitem"},
}
_CONVERSIONS = None, str, repr, ascii
_FUNCTION_PARTS = {8: "__closure__", 4: "__annotations__", 2: "__kwdefaults__", 1: "__defaults__"}
_POP, _FILLER = ("pop",), ("constant", NULL)

_FIXED: dict[str, list[tuple[Any, ...]]] = {
    **{
        name: []
        for name in """NOP NOT_TAKEN RESUME PRECALL EXTENDED_ARG COPY_FREE_VARS CLEANUP_THROW
        SETUP_ANNOTATIONS""".split()
    },
    "POP_TOP": [_POP],
    "PUSH_NULL": [_FILLER],
    "UNARY_NEGATIVE": [("apply", (operator.neg, 1))],
    "UNARY_POSITIVE": [("apply", (operator.pos, 1))],
    "UNARY_INVERT": [("apply", (operator.invert, 1))],
    "UNARY_NOT": [("apply", (operator.not_, 1))],
    "TO_BOOL": [("apply", (operator.truth, 1))],
    "BINARY_SUBSCR": [("apply", (operator.getitem, 2))],
    "BINARY_SLICE": [("apply", (slice, 2)), ("apply", (operator.getitem, 2))],
    "STORE_SUBSCR": [("store_item",)],
    "STORE_SLICE": [("apply", (slice, 2)), ("store_item",)],
    "DELETE_SUBSCR": [("apply", (operator.delitem, 2)), _POP],
    "LIST_TO_TUPLE": [("apply", (tuple, 1))],
    "FORMAT_SIMPLE": [("apply", (format, 1))],
    "FORMAT_WITH_SPEC": [("apply", (format, 2))],
    "GET_LEN": [("copy", 1), ("apply", (len, 1))],
    "GET_ITER": [("apply", (iter, 1)), *[_FILLER] * (_ITERATOR_SLOTS - 1)],
    "GET_YIELD_FROM_ITER": [("apply", (iter, 1))],
    "END_FOR": [_POP] * (_VERSION == (3, 12)),
    "POP_ITER": [_POP] * _ITERATOR_SLOTS,
    "END_SEND": [("swap", 1 + _ITERATOR_SLOTS), *[_POP] * _ITERATOR_SLOTS],
    "RETURN_VALUE": [("return",)],
    "RETURN_GENERATOR": [("start_generator",)],
    "YIELD_VALUE": [("yield",)],
    "LOAD_ASSERTION_ERROR": [("constant", AssertionError)],
    "LOAD_BUILD_CLASS": [("load_global", "__build_class__")],
    "LOAD_LOCALS": [("load_namespace",)],
    "PUSH_EXC_INFO": [("enter_handler",)],
    "POP_EXCEPT": [("leave_handler",)],
    "CHECK_EXC_MATCH": [("copy", 2), ("swap", 2), ("apply", (isinstance, 2))],
    "RERAISE": [("reraise",)],
    "BEFORE_WITH": [
        *(("copy", 1), ("load_special", "__exit__"), ("swap", 2)),
        *(("load_special", "__enter__"), ("apply", (operator.call, 1))),
    ],
    "WITH_EXCEPT_START": [("exit_with", 3 + _EXIT_SLOTS)],
    "MATCH_SEQUENCE": [("match_kind", 1 << 5)],
    "MATCH_MAPPING": [("match_kind", 1 << 6)],
    "MATCH_KEYS": [("match_keys",)],
}
_BY_NUMBER = {
    **dict.fromkeys(("LOAD_FAST", "LOAD_FAST_CHECK", "LOAD_FAST_BORROW", "LOAD_CLOSURE"), "load"),
    **{"LOAD_FAST_AND_CLEAR": "take", "STORE_FAST": "store", "DELETE_FAST": "delete"},
    **{"MAKE_CELL": "make_cell", "LOAD_DEREF": "load_cell", "LOAD_CLASSDEREF": "load_cell"},
    **{"STORE_DEREF": "store_cell", "DELETE_DEREF": "delete_cell", "COPY": "copy", "SWAP": "swap"},
    **{"BUILD_TUPLE": "build_tuple", "BUILD_STRING": "build_string", "RAISE_VARARGS": "raise"},
    "MATCH_CLASS": "match_class",
}
_BY_VALUE = {
    "LOAD_SMALL_INT": "constant",
    **{"STORE_GLOBAL": "store_global", "DELETE_GLOBAL": "delete_global", "LOAD_NAME": "load_name"},
    **{"STORE_NAME": "store_name", "STORE_ATTR": "store_attribute"},
    **{"IMPORT_NAME": "import", "IMPORT_FROM": "import_from"},
}
_PAIRS = {
    "LOAD_FAST_LOAD_FAST": ("load", "load"),
    "LOAD_FAST_BORROW_LOAD_FAST_BORROW": ("load", "load"),
    "STORE_FAST_LOAD_FAST": ("store", "load"),
    "STORE_FAST_STORE_FAST": ("store", "store"),
}
# The method, and how many operands it takes from the stack.
_ADDITIONS = {
    **{"LIST_APPEND": (list.append, 1), "LIST_EXTEND": (list.extend, 1), "SET_ADD": (set.add, 1)},
    **{"SET_UPDATE": (set.update, 1), "MAP_ADD": (dict.__setitem__, 2), "DICT_UPDATE": (dict.update, 1)},
}
_INTRINSICS = {
    "INTRINSIC_UNARY_POSITIVE": _FIXED["UNARY_POSITIVE"],
    "INTRINSIC_LIST_TO_TUPLE": _FIXED["LIST_TO_TUPLE"],
    "INTRINSIC_STOPITERATION_ERROR": [],  # `Generator` sees to it
}


def _steps(opcode: dis.Instruction, keywords: tuple[str, ...]) -> Iterator[tuple[Any, ...]]:
    """Each is a name, and perhaps an argument and the offset of a jump's target."""
    name, number, value = opcode.opname, opcode.arg or 0, opcode.argval
    if name in ("LOAD_CONST", "RETURN_CONST"):
        is_placed = opcode.positions is not None and None not in opcode.positions
        yield (
            ("literal", (value, opcode.positions)) if is_placed and _has_float(value) else ("constant", value)
        )
        yield from _FIXED["RETURN_VALUE"] * (name == "RETURN_CONST")
    elif name in _FIXED:
        yield from _FIXED[name]
    elif name in _BY_NUMBER:
        yield _BY_NUMBER[name], number
    elif name in _BY_VALUE:
        yield _BY_VALUE[name], value
    elif name in _PAIRS:
        yield from zip(_PAIRS[name], divmod(number, 16), strict=True)
    elif name in _ADDITIONS:
        yield "add_to", (*_ADDITIONS[name], number)
    elif "JUMP" in name:
        yield from _jump(name, value)
    else:
        yield from _other_steps(opcode, number, keywords)


def _has_float(value: Any) -> bool:
    return any(map(_has_float, value)) if type(value) is tuple else type(value) is float


def _jump(name: str, target: int) -> Iterator[tuple[Any, ...]]:
    if "_IF_" not in name:
        yield "jump", None, target
    elif name.endswith("_OR_POP"):
        yield from (("copy", 1), ("jump_if", "TRUE" in name, target), _POP)
    elif name.endswith("NONE"):
        yield from (("constant", None), ("apply", (operator.is_, 2)), ("jump_if", "NOT" not in name, target))
    else:
        yield "jump_if", name.endswith("TRUE"), target


def _other_steps(opcode: dis.Instruction, number: int, keywords: tuple[str, ...]) -> list[tuple[Any, ...]]:
    value = opcode.argval
    match opcode.opname:
        case "BINARY_OP":
            return [("apply", (getattr(operator, _FUNCTIONS[opcode.argrepr]), 2))]
        case "COMPARE_OP":
            as_bool = _FIXED["TO_BOOL"] if opcode.argrepr.startswith("bool") else []
            return [("apply", (getattr(operator, _FUNCTIONS[value]), 2)), *as_bool]
        case "IS_OP":
            return [("apply", (operator.is_not if number else operator.is_, 2))]
        case "CONTAINS_OP":
            return [("swap", 2), ("apply", (operator.contains, 2)), *_FIXED["UNARY_NOT"] * number]
        case "LOAD_COMMON_CONSTANT":
            return [("constant", dis._common_constants[number])]  # type: ignore[attr-defined]
        case "LOAD_GLOBAL":
            steps = [("load_global", value), *[_FILLER] * (number & 1)]
            return steps if _VERSION >= (3, 13) else steps[::-1]
        case "LOAD_FROM_DICT_OR_DEREF":
            return [_POP, ("load_cell", number)]
        case "LOAD_ATTR" | "LOAD_METHOD":
            is_method = opcode.opname == "LOAD_METHOD" or (_VERSION >= (3, 12) and number & 1)
            return [("constant", value), ("apply", (getattr, 2)), *[_FILLER] * is_method]
        case "LOAD_SUPER_ATTR":
            found = [("apply", (operator.call, 3)), ("constant", value), ("apply", (getattr, 2))]
            return [*found, *[_FILLER] * (number & 1)]
        case "LOAD_SPECIAL":
            return [("load_special", opcode.argrepr), _FILLER]
        case "DELETE_ATTR":
            return [("constant", value), ("apply", (delattr, 2)), _POP]
        case "BUILD_SLICE":
            return [("apply", (slice, number))]
        case "BUILD_LIST" | "BUILD_SET":
            return [("build_tuple", number), ("apply", (list if "LIST" in opcode.opname else set, 1))]
        case "BUILD_MAP":
            return [("build_dict", number)]
        case "BUILD_CONST_KEY_MAP":
            values = [("build_tuple", number + 1), ("split_keys",)]
            return [*values, ("apply", (zip, 2)), ("apply", (dict, 1))]
        case "DICT_MERGE":
            return [("merge_keywords", number)]
        case "UNPACK_SEQUENCE":
            return [("unpack", (number, None))]
        case "UNPACK_EX":
            return [("unpack", (number & 0xFF, number >> 8))]
        case "CONVERT_VALUE":
            return [("apply", (_CONVERSIONS[number], 1))]
        case "FORMAT_VALUE":
            spec = [] if number & 4 else [("constant", "")]
            convert = (
                [("swap", 2), ("apply", (_CONVERSIONS[number & 3], 1)), ("swap", 2)] if number & 3 else []
            )
            return [*spec, *convert, ("apply", (format, 2))]
        case "FOR_ITER":
            return [("next", (_ITERATOR_SLOTS, _VERSION == (3, 11)), value)]
        case "SEND":
            return [("send", (_ITERATOR_SLOTS, _VERSION == (3, 11)), value)]
        case "CALL":
            return [("constant", keywords), ("call", number)]
        case "CALL_KW":
            return [("call", number)]
        case "CALL_FUNCTION_EX":
            return [*[_FILLER] * (_VERSION < (3, 14) and not number & 1), ("call_with_packs",)]
        case "MAKE_FUNCTION":
            parts = [("set_function_part", part) for flag, part in _FUNCTION_PARTS.items() if number & flag]
            return [("make_function",), *parts]
        case "SET_FUNCTION_ATTRIBUTE":
            return [("set_function_part", _FUNCTION_PARTS.get(number, "__annotate__"))]
        case "CALL_INTRINSIC_1" if opcode.argrepr in _INTRINSICS:
            return _INTRINSICS[opcode.argrepr]
    return [("refuse", opcode.opname)]
