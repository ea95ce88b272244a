"""The kernel of a template with reductions across its rows, and its launch."""

from __future__ import annotations

from functools import lru_cache

from samebits.backends.capabilities import Capabilities
from samebits.backends.protocol import Geometry
from samebits.ir.builder import Builder
from samebits.ir.nodes import Buffer, Program, Value
from samebits.ir.validate import validate
from samebits.tape.buffers.bindings import Binding
from samebits.tape.buffers.templates import Instance, Template
from samebits.tape.codegen.emission import argument_types, parameters_of
from samebits.tape.codegen.rows.emitter import group_size_of
from samebits.tape.codegen.rows.in_cache import CacheEmitter
from samebits.tape.codegen.rows.in_registers import RegisterEmitter
from samebits.tape.ir.primitive import Form

_TEAMS_PER_WORKER, _LEAST_TEAM_ELEMENTS = 8, 1 << 13  # on a CPU


@lru_cache(maxsize=1024)
def program_of(template: Template, bindings: tuple[Binding, ...]) -> Program:
    """It takes what any fused kernel does, and then its scratch memory."""
    b, (buffers, scalars) = Builder(), parameters_of(template.allocations, argument_types(template, bindings))
    layout = template.row_layout
    assert layout
    emitter = (CacheEmitter if layout.is_simd else RegisterEmitter)(b, template, bindings, buffers, scalars)
    emitter.write()
    parameters: tuple[Buffer | Value, ...] = *buffers, *scalars, *emitter.scratch.values()
    program = Program(
        "rows", parameters, b.finish(), 1, (group_size_of(layout),), "unchecked", keeps_axis_order=True
    )
    validate(program)
    return program


def launch_of(program: Program, instance: Instance, device: Capabilities) -> tuple[Geometry, list[Form]]:
    """With the forms of the scratch memory."""
    layout = instance.template.row_layout
    assert layout
    teams, length = instance.rows, instance.extents[-layout.axes]
    if layout.is_simd:
        teams = min(
            teams, device.compute_units * _TEAMS_PER_WORKER, -(-teams * length // _LEAST_TEAM_ELEMENTS)
        )
    room = teams, -(-length // layout.block) * layout.block
    scratch = [
        Form(each.type, room)
        for each in program.parameters
        if isinstance(each, Buffer) and len(each.shape) == 2
    ]
    return Geometry((teams * layout.threads,), (group_size_of(layout),)), scratch
