"""A module of ours as text, in the syntax of Khronos's assembler."""

from __future__ import annotations

import json
import struct
from collections.abc import Callable, Iterator, Sequence
from enum import IntEnum

from samebits.backends.spirv import codes
from samebits.backends.spirv.codes import Decoration, Op

_HEADER_WORDS = 5
_Spelling = Callable[[int], str]


def _id(word: int) -> str:
    return f"%{word}"


def _named(kind: type[IntEnum]) -> _Spelling:
    return lambda word: kind(word).name


_HINT, _STORAGE, _ACCESS = _named(codes.Hint), _named(codes.StorageClass), _named(codes.MemoryAccess)
# How each operand is spelled, if not all are ids. The last spelling serves any further operands.
_OPERANDS: dict[Op, tuple[_Spelling, ...]] = {
    Op.Capability: (_named(codes.Capability),),
    Op.MemoryModel: (_named(codes.AddressingModel), _named(codes.MemoryModel)),
    Op.EntryPoint: (_named(codes.ExecutionModel), _id),
    Op.ExecutionMode: (_id, _named(codes.ExecutionMode), str),
    Op.Decorate: (_id, _named(Decoration), str),
    Op.MemberDecorate: (_id, str, _named(Decoration), str),
    Op.TypeInt: (str,),
    Op.TypeFloat: (str,),
    Op.TypeVector: (_id, str),
    Op.TypePointer: (_STORAGE, _id),
    Op.Constant: (_id, str),
    Op.SpecConstant: (_id, str),
    Op.Variable: (_id, _STORAGE),
    Op.Function: (_id, _named(codes.FunctionControl), _id),
    Op.ExtInst: (_id, _id, _named(codes.Glsl), _id),
    Op.Load: (_id, _id, _ACCESS, str),
    Op.Store: (_id, _id, _ACCESS, str),
    Op.CompositeExtract: (_id, _id, str),
    Op.SelectionMerge: (_id, _HINT),
    Op.LoopMerge: (_id, _id, _HINT),
}
_TEXT_AT = {Op.Name: 1, Op.Extension: 0, Op.ExtInstImport: 0, Op.EntryPoint: 2}
_UNTYPED_RESULTS = {Op.ExtInstImport, Op.Label, *(op for op in Op if op.name.startswith("Type"))}
_NO_RESULT = {
    *(Op.Capability, Op.Extension, Op.MemoryModel, Op.EntryPoint, Op.ExecutionMode),
    *(Op.Name, Op.Decorate, Op.MemberDecorate, Op.Store, Op.ControlBarrier, Op.MemoryBarrier),
    *(Op.SelectionMerge, Op.LoopMerge, Op.Branch, Op.BranchConditional, Op.Switch),
    *(Op.Return, Op.ReturnValue, Op.Unreachable, Op.FunctionEnd),
}


def disassemble(spirv: bytes) -> str:
    words, lines = struct.unpack(f"<{len(spirv) // 4}I", spirv), []
    position = _HEADER_WORDS
    while position < len(words):
        length, op = words[position] >> 16, Op(words[position] & 0xFFFF)
        operands = list(words[position + 1 : position + length])
        result = "" if op in _NO_RESULT else f"%{operands.pop(op not in _UNTYPED_RESULTS)} = "
        lines.append(" ".join([f"{result:>10}Op{op.name}", *_spelled(op, operands)]))
        position += length
    return "\n".join(lines) + "\n"


def _spelled(op: Op, operands: Sequence[int]) -> Iterator[str]:
    spellings = _OPERANDS.get(op, (_id,))
    if op is Op.Constant:
        operands = operands[0], sum(word << 32 * n for n, word in enumerate(operands[1:]))
    elif op is Op.Decorate and operands[1] == Decoration.BuiltIn:
        spellings = *spellings[:2], _named(codes.BuiltIn)
    for position, word in enumerate(operands):
        if position == _TEXT_AT.get(op):
            text = struct.pack(f"<{len(operands) - position}I", *operands[position:]).partition(b"\0")[0]
            yield json.dumps(text.decode(), ensure_ascii=False)
            yield from map(_id, operands[position + len(text) // 4 + 1 :])
            return
        yield spellings[min(position, len(spellings) - 1)](word)
