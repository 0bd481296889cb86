"""LLVM IR building blocks for the vectorized Numba intrinsics.

Numba's cache notices a change only to a kernel's own file. After editing this module, delete the
`__pycache__` directories of the kernels that use it.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir

LANES = 64  # elements in each vector
FLOAT_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_INT32 = ir.IntType(32)


def unpack_array(context: Any, builder: ir.IRBuilder, array_type: Any, value: ir.Value) -> Any:
    """Return the struct of an intrinsic's array argument, which has `data` and `nitems`."""
    return context.make_array(array_type)(context, builder, value)


def broadcast_scalar(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    """Return a vector that has `value` in every lane."""
    vector = builder.insert_element(ir.VectorType(value.type, LANES)(None), value, _INT32(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INT32, LANES)(None))


def load_scalar(builder: ir.IRBuilder, array: Any, index: ir.Value) -> ir.Value:
    """Load element `index` of a contiguous array."""
    return builder.load(builder.gep(array.data, [index]))


def load_vector(
    builder: ir.IRBuilder,
    array: Any,
    index: ir.Value | None = None,
    vector_type: ir.VectorType = FLOAT_VECTOR,
    alignment: int = 4,
) -> ir.Value:
    """Load row `index`, by default row 0, of a contiguous array that has `LANES` columns."""
    pointer = builder.bitcast(array.data, vector_type.as_pointer())
    if index is not None:
        pointer = builder.gep(pointer, [index])
    return builder.load(pointer, align=alignment, typ=vector_type)


def store_vector(builder: ir.IRBuilder, vector: ir.Value, array: Any) -> None:
    """Store a float vector in the first `LANES` elements of a contiguous array."""
    builder.store(vector, builder.bitcast(array.data, FLOAT_VECTOR.as_pointer()), align=4)


def call_vector_intrinsic(
    builder: ir.IRBuilder,
    name: str,
    vector: ir.Value,
    return_type: ir.Type = FLOAT_VECTOR,
    fastmath: tuple[str, ...] = (),
) -> ir.Value:
    """Call the LLVM intrinsic `llvm.<name>` on one float vector."""
    function = builder.module.declare_intrinsic(
        f"llvm.{name}.v{LANES}f32", fnty=ir.FunctionType(return_type, [FLOAT_VECTOR])
    )
    return builder.call(function, [vector], fastmath=fastmath)


def emit_reduction_loop(
    builder: ir.IRBuilder,
    count: ir.Value,
    initial: ir.Value,
    update: Callable[[ir.Value, ir.Value], ir.Value],
) -> ir.Value:
    """Emit `for index in range(count): total = update(total, index)`, and return the total."""
    entry_block = builder.block
    header_block = builder.append_basic_block("reduction.header")
    body_block = builder.append_basic_block("reduction.body")
    exit_block = builder.append_basic_block("reduction.exit")
    builder.branch(header_block)

    builder.position_at_end(header_block)
    index = builder.phi(count.type)
    total = builder.phi(initial.type)
    index.add_incoming(count.type(0), entry_block)
    total.add_incoming(initial, entry_block)
    builder.cbranch(builder.icmp_signed("<", index, count), body_block, exit_block)

    builder.position_at_end(body_block)
    next_total = update(total, index)
    next_index = builder.add(index, count.type(1), flags=["nsw"])
    total.add_incoming(next_total, builder.block)
    index.add_incoming(next_index, builder.block)
    builder.branch(header_block)

    builder.position_at_end(exit_block)
    return total
