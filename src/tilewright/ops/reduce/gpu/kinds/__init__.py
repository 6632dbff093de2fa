"""The Triton code of each kind of reducer, in a module of the kind's name.

A part is a partial result: a tuple of tensors, whose fields `ops.reduce.definitions` lists. Every module has
these functions, and each takes the `GpuReducer` last:

- `merge(a, b)` merges two parts. All of b's elements come after all of a's.
- `merge_along(part, AXIS)` merges parts along an axis, which is kept with length 1.
- `total(part)` is the reduced value.

A kind whose elements are merged one by one also has `as_part(value, position)`. A kind that adds a step's
elements at once has `empty(like)` and `add(part, blocks, present, AXIS)` instead. There `present` has a mask
for each block, and AXIS, unless it is None, is reduced too.
"""
