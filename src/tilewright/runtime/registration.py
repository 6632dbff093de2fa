"""Check an op or a variant from another package, and register it."""

from __future__ import annotations

import dataclasses
import inspect
import re
import sys
from collections.abc import Sequence
from typing import Any

from tilewright.core.errors import ArgumentError, ArgumentTypeError, show
from tilewright.core.instance import Instance
from tilewright.core.op import Op
from tilewright.runtime.cache import forget_plans
from tilewright.runtime.plugins import Catalog, Registration, known_variants, plugin_of, registrations

# These are parameters of every public function or of every PyTorch operator, or a field in C.
_RESERVED = ("out", "config", "options", "symbols", "workspace")


def _check_name(what: str, name: object) -> None:
    if not (isinstance(name, str) and re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII)):
        raise ArgumentError(
            f"{what} is {show(name)}; files and C functions are named after it, "
            "so use a letter and then letters, digits and underscores"
        )


def _full_name(variant: type[Instance]) -> str:
    return f"{variant.__module__}.{variant.__qualname__}"


def _check_class(variant: Any) -> None:
    if not (isinstance(variant, type) and issubclass(variant, Instance)):
        raise ArgumentTypeError(f"{show(variant)} is not a variant; pass a subclass of Instance, or an Op")
    label = _full_name(variant)
    if inspect.isabstract(variant):
        raise ArgumentTypeError(f"{label} has no lower(problem, device); define it")
    if any(isinstance(value, dataclasses.Field) for value in vars(variant).values()):
        raise ArgumentTypeError(f"{label} is no dataclass; decorate it with @dataclass(frozen=True)")
    for field in dataclasses.fields(variant):
        if "values" not in field.metadata:
            raise ArgumentTypeError(f"{label}.{field.name} is no knob; write it as knob(default, values)")
    _check_name(f"{label}.variant", getattr(variant, "variant", None))
    if variant.backend not in ("cpu", "gpu"):
        raise ArgumentError(f"{label}.backend is {show(variant.backend)}; use 'cpu' or 'gpu'")


def _check_instance_names(variant: type[Instance]) -> None:
    label = _full_name(variant)
    try:
        stock = {instance: instance.name for instance in variant.stock()}
    except (AttributeError, KeyError) as error:
        raise ArgumentError(
            f"{label} cannot name its instances ({error!r}); give it a pattern with a {{field}} for each knob"
        ) from None
    if not stock:
        raise ArgumentError(f"{label}.stock() is empty; return at least one instance")
    if variant.name is Instance.name:
        for field in dataclasses.fields(variant):
            if f"{{{field.name}}}" not in variant.pattern:
                raise ArgumentError(f"{label}.pattern lacks {{{field.name}}}; a name must show every knob")
    for instance, name in stock.items():
        _check_name(f"an instance's name in {label}", name)
        if variant.parse(name) != instance:
            raise ArgumentError(f"{label}.parse({name!r}) does not give the instance of that name")


def _claims(variant: type[Instance], name: str) -> bool:
    try:
        return variant.parse(name) is not None
    except ArgumentError:  # the name has the variant's form, with a value that a knob refuses
        return True


def _check_variant(op: Op, variant: Any, others: Sequence[type[Instance]]) -> None:
    _check_class(variant)
    _check_instance_names(variant)
    for other in others:
        if other.variant == variant.variant:
            raise ArgumentError(
                f"{op.name} already has a variant {variant.variant!r}, which is {_full_name(other)}; "
                f"give {_full_name(variant)} another `variant`"
            )
        for owner, rival in ((variant, other), (other, variant)):
            if name := next((each.name for each in owner.stock() if _claims(rival, each.name)), None):
                raise ArgumentError(
                    f"{name} would name instances of both {_full_name(other)} and {_full_name(variant)}; "
                    "give the new one another `pattern`"
                )


def _check_op(op: Op, catalog: Catalog) -> None:
    _check_name("the op's name", op.name)
    if other := catalog.known().get(op.name):
        owner = plugin_of(other) or "Tilewright"
        raise ArgumentError(f"{owner} already has an op named {op.name!r}; give the new one another name")
    for side, names in (("inputs", op.inputs), ("outputs", op.outputs)):
        if not (isinstance(names, tuple) and names):
            raise ArgumentTypeError(f"{op.name} has {side}={show(names)}; pass a tuple of one name or more")
    operands = [*op.inputs, *op.outputs]
    for name in operands:
        _check_name(f"an operand's name in {op.name}", name)
        if operands.count(name) > 1 or name in _RESERVED:
            raise ArgumentError(
                f"{op.name} cannot have the operand {name!r}; use each name once, and none of {_RESERVED}"
            )
    for field in dataclasses.fields(op.options_type):
        if field.name in (*op.inputs, "config"):
            raise ArgumentError(
                f"{op.name} has an option {field.name!r}, like an argument; rename the option"
            )
    variants = list(op.variants)
    if not variants:
        raise ArgumentError(f"{op.name} has no variants; pass at least one")
    for position, variant in enumerate(variants):
        _check_variant(op, variant, variants[:position])


def register_variant(op: Op, variant: type[Instance], module: str) -> None:
    if variant not in known_variants(op):
        _check_variant(op, variant, known_variants(op))
        registrations.append(Registration(op, variant, module))
        forget_plans()  # an earlier call may have skipped a tuning result that names this variant


def register_op(op: Op, catalog: Catalog, module: str) -> None:
    """Register an op, and the op of its gradient if it has one."""
    if op in catalog.known().values():
        return
    _check_op(op, catalog)
    if op.backward is not None:
        register_op(op.backward, catalog, module)
    registrations.append(Registration(op, None, module))
    # An exported model needs the operator to load. If this module is absent, `tw.torch` defines it later.
    if "tilewright.runtime.autograd.operators" in sys.modules:
        from tilewright.runtime.autograd.operators import operator_of

        operator_of(op)
