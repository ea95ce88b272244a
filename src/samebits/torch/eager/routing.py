"""Decide how each operation runs: in PyTorch if it only moves or views bytes, and else by our definition."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey
from torch._ops import OpOverload

from samebits.torch import programs
from samebits.torch.eager.operations import Handler, Operation, gives_meta_tensors, operation_of
from samebits.torch.layouts import is_host, is_lazy, leaves
from samebits.torch.lowerings import table
from samebits.torch.lowerings.table import aten

# These look at no element, or only move whole ones.
_IN_PYTORCH = frozenset(
    """_assert_tensor_metadata _has_compatible_shallow_copy_type _has_same_storage_numel
    _new_zeros_with_same_feature_meta _pin_memory _reshape_alias _reshape_copy
    _resize_output _unsafe_view alias_copy as_strided_copy clone dense_dim detach_copy diagonal_copy dim
    empty empty_like empty_permuted empty_strided expand_copy is_contiguous is_non_overlapping_and_dense
    is_pinned is_same_size is_set_to is_strides_like_format lift lift_fresh_copy narrow_copy new_empty
    new_empty_strided numel permute_copy record_stream resize resize_as select_copy set size slice_copy
    sparse_dim split_copy split_with_sizes_copy squeeze_copy storage_offset stride sym_is_contiguous sym_numel
    sym_size sym_storage_offset sym_stride t_copy transpose_copy unbind_copy unfold_copy unsafe_split
    unsafe_split_with_sizes unsqueeze_copy view_as_complex_copy view_as_real_copy view_copy
    _assert_async _assert_scalar _linalg_check_errors _pack_padded_sequence _print
    as_strided_scatter""".split()
)
_NAMESPACES_IN_PYTORCH = ("profiler", "prim", "samebits_jit")


def is_view(op: OpOverload) -> bool:
    """Whether its results are always its first argument's memory. `reshape` and `to` sometimes are."""
    return (op.is_view and not is_composite(op)) or op is aten._unsafe_view.default


def is_composite(op: OpOverload) -> bool:
    """Whether PyTorch takes it apart. One that also has kernels of its own is whole if it has a lowering."""
    has_kernel = functools.partial(torch._C._dispatch_has_kernel_for_dispatch_key, op.name())
    if not torch._C._dispatch_has_kernel(op.name()) or not has_kernel("CompositeImplicitAutograd"):
        return False
    return not (table.lowering_of(op) and any(map(has_kernel, ("CPU", "CUDA", "CompositeExplicitAutograd"))))


def taken_apart(op: OpOverload, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
    """A mode sees a composite operation only where autograd is off, as under `inference_mode`."""
    if op in table.COMPOSITES:
        return table.COMPOSITES[op](*args, **keywords)
    return op._op_dk(DispatchKey.CompositeImplicitAutograd, *args, **keywords)


def runs_in_pytorch(op: OpOverload) -> bool:
    if op.namespace != "aten":
        has_tensors = any("Tensor" in str(each.type) for each in (*op._schema.arguments, *op._schema.returns))
        return op.namespace in _NAMESPACES_IN_PYTORCH or not has_tensors  # a library may ask for its version
    return is_view(op) or torch.Tag.inplace_view in op.tags or table.stem_of(op) in _IN_PYTORCH


def runs_whole(op: OpOverload) -> bool:
    """Whether it can run without a lowering."""
    return runs_in_pytorch(op) or op in _MOVERS


@functools.cache
def handler_for(op: OpOverload) -> Handler | None:
    """None for a composite operation, which runs as the operations that it is made of."""
    if not isinstance(op, OpOverload):  # such as `torch.cond`, which takes functions
        raise table.unsupported(op=op)
    if op is aten._local_scalar_dense.default:
        return _item
    if op in table.COMPOSITES:
        return None
    if runs_in_pytorch(op):
        call = op._op
        return lambda args, keywords: call(*args, **keywords)
    if op in _MOVERS:
        return functools.partial(_MOVERS[op], operation_of(op))
    if is_composite(op):
        return None
    if any(each.is_out for each in op._schema.arguments) and table.functional_form(op) is not op:
        return functools.partial(_into_out, op)
    if table.lowering_of(op):
        return operation_of(op)
    return functools.partial(_refuse, op)


@functools.cache
def known_handler(op: OpOverload) -> Handler:
    """For an operation that is not to be taken apart."""
    return handler_for(op) or (operation_of(op) if table.lowering_of(op) else functools.partial(_refuse, op))


def _refuse(op: OpOverload, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
    if gives_meta_tensors(args, keywords):
        return op(*args, **keywords)
    raise table.unsupported(op=op)


def _item(args: Sequence[Any], keywords: dict[str, Any]) -> Any:
    if not isinstance(args[0], Tensor):  # a number that a traced script holds as a tensor
        return args[0]
    if args[0].is_cuda:
        programs.raise_faults()
    return aten._local_scalar_dense.default(*args)


def _is_plain(tensor: Tensor, dtype: torch.dtype) -> bool:
    return tensor.dtype == dtype and not is_lazy(tensor)


def _copy(ours: Operation, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
    target, source = args[:2]
    if not isinstance(source, Tensor):
        return ours(args, keywords)
    if source.is_cuda and target.is_cpu:
        programs.raise_faults()
    if _is_plain(source, target.dtype) and _is_plain(target, target.dtype):
        return ours.op(*args, **keywords)
    return ours((target, source.to(target.device) if source.device != target.device else source), {})


def _to_copy(ours: Operation, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
    (source,), place = args, keywords.get("device")
    if source.is_cuda and place is not None and is_host(place):
        programs.raise_faults()
    if _is_plain(source, keywords.get("dtype") or source.dtype):
        return ours.op(source, **keywords)
    return ours(args, keywords)


def _cat(ours: Operation, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
    parts = args[0]
    if all(_is_plain(each, parts[0].dtype) for each in parts):
        return ours.op(*args, **keywords)
    return ours(args, keywords)


def _stack(ours: Operation, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
    parts, axis = args[0], args[1] if len(args) > 1 else 0
    if all(_is_plain(each, parts[0].dtype) for each in parts):
        return ours.op(*args, **keywords)
    return known_handler(aten.cat.default)(([each.unsqueeze(axis) for each in parts], axis), {})


def _lazy_zeros(ours: Operation, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
    """PyTorch skips arithmetic on these, which a compiled backward pass cannot. Forward mode needs that."""
    is_backward = torch._C._current_autograd_node() is not None
    return ours(args, keywords) if is_backward else ours.op(*args, **keywords)


# These are ours only for some calls, such as those that convert.
_MOVERS = {
    aten._efficientzerotensor.default: _lazy_zeros,
    aten.copy_.default: _copy,
    aten._to_copy.default: _to_copy,
    aten.cat.default: _cat,
    aten.stack.default: _stack,
}


def _into_out(op: OpOverload, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
    """An `out=` form: the functional one, and then a copy."""
    functional, keywords = table.functional_form(op), dict(keywords)
    outs = [keywords.pop(each.name) for each in op._schema.arguments if each.is_out]
    first = next(leaves(outs))
    for option in functional._schema.arguments:
        if option.kwarg_only and option.name in ("dtype", "device") and keywords.get(option.name) is None:
            keywords[option.name] = getattr(first, option.name)
    if table.lowering_of(op) is None and not runs_whole(functional):
        return _refuse(op, args, keywords | {"out": first})
    made = known_handler(functional)(args, keywords)
    for out, result in zip(leaves(outs), leaves(made), strict=True):
        if out.shape != result.shape:
            out.resize_(result.shape)
        table.require_fit(out, result)
        known_handler(aten.copy_.default)((out, result), {})
    return None if not op._schema.returns else outs[0] if len(outs) == 1 else tuple(outs)
