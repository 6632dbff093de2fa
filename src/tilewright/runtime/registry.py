"""Find an op's instances: list them, or read one from a `config` argument."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from tilewright.core.arguments import as_choice
from tilewright.core.errors import ArgumentError, ArgumentTypeError, show, suggest
from tilewright.core.instance import Instance
from tilewright.core.op import Op
from tilewright.runtime.plugins import all_variants, known_variants


def stock(op: Op) -> list[Instance]:
    """The stock instances of every variant, those of plug-ins included."""
    return [instance for variant in all_variants(op) for instance in variant.stock()]


def knob_names(variant: type[Instance]) -> list[str]:
    return [field.name for field in dataclasses.fields(variant)]


def _search_order(op: Op) -> Iterator[type[Instance]]:
    """Every variant. Plug-ins are loaded only if the search gets past those that are known already."""
    known = known_variants(op)
    yield from known
    yield from (variant for variant in all_variants(op) if variant not in known)


def variant_named(op: Op, argument: str, name: object) -> type[Instance]:
    """The variant of this name. `argument` is what an error calls the name."""
    for variant in _search_order(op):
        if isinstance(name, str) and variant.variant == name:
            return variant
    variants = {variant.variant: variant for variant in all_variants(op)}
    return variants[as_choice(argument, name, variants)]


def variants_with(op: Op, knobs: Collection[str]) -> list[type[Instance]]:
    """The variants that have all of these knobs.

    Those of plug-ins count only if none of the op's own does, so installing one changes no config's meaning.
    """

    def fits(variant: type[Instance]) -> bool:
        return set(knobs) <= set(knob_names(variant))

    return list(filter(fits, op.variants)) or list(filter(fits, all_variants(op)))


def _from_name(op: Op, name: str) -> Instance:
    for variant in _search_order(op):
        if (instance := variant.parse(name)) is not None:
            return instance
    examples = [next(iter(variant.stock())).name for variant in all_variants(op)]
    raise ArgumentError(
        f"config={show(name)} names no {op.name} instance; names look like {', '.join(examples)}"
    )


def _check_knobs(knobs: Collection[str], variants: Collection[type[Instance]]) -> None:
    known = dict.fromkeys(name for variant in variants for name in knob_names(variant))
    for key in knobs:
        if key not in known:
            raise ArgumentError(f"config has the unknown knob {show(key)}; {suggest(key, known)}")


def _from_knobs(op: Op, config: Mapping[str, Any]) -> Instance:
    knobs = dict(config)
    if "variant" in knobs:
        variant = variant_named(op, "config['variant']", knobs.pop("variant"))
        _check_knobs(knobs, [variant])
        return variant(**knobs)
    fitting = variants_with(op, knobs)
    if len(fitting) != 1:
        _check_knobs(knobs, all_variants(op))
        names = ", ".join(variant.variant for variant in fitting or all_variants(op))
        raise ArgumentError(
            f"config={show(config)} does not pick one variant; set 'variant' to one of: {names}"
        )
    return fitting[0](**knobs)


def resolve(op: Op, config: object) -> Instance:
    """The instance that a name, a dict of knobs or an instance stands for."""
    if isinstance(config, Instance):
        if not any(isinstance(config, variant) for variant in _search_order(op)):
            raise ArgumentError(
                f"config={config} belongs to another op, or is not registered; pass a {op.name} instance"
            )
        return config
    if isinstance(config, str):
        return _from_name(op, config)
    if isinstance(config, Mapping):
        return _from_knobs(op, config)
    raise ArgumentTypeError(
        f"config={show(config)} is not an instance, an instance's name or a dict of knobs"
    )
