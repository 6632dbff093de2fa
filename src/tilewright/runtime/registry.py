"""Find an op's instances: list them, or read one from a `config` argument."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from tilewright.core.arguments import as_choice
from tilewright.core.errors import ArgumentError, ArgumentTypeError, show, suggest
from tilewright.core.instance import Instance
from tilewright.core.op import Op


def stock(op: Op) -> list[Instance]:
    return [instance for variant in op.variants for instance in variant.stock()]


def _knob_names(variant: type[Instance]) -> list[str]:
    return [field.name for field in dataclasses.fields(variant)]


def _from_name(op: Op, name: str) -> Instance:
    for variant in op.variants:
        if (instance := variant.parse(name)) is not None:
            return instance
    examples = [next(iter(variant.stock())).name for variant in op.variants]
    raise ArgumentError(
        f"config={show(name)} names no {op.name} instance; names look like {', '.join(examples)}"
    )


def _from_knobs(op: Op, config: Mapping[str, Any]) -> Instance:
    variants = {variant.variant: variant for variant in op.variants}
    knobs = dict(config)
    if "variant" in knobs:
        variants = {
            knobs["variant"]: variants[as_choice("config['variant']", knobs.pop("variant"), variants)]
        }
    known = dict.fromkeys(name for variant in variants.values() for name in _knob_names(variant))
    for key in knobs:
        if key not in known:
            raise ArgumentError(f"config has the unknown knob {show(key)}; {suggest(key, known)}")
    fitting = [variant for variant in variants.values() if set(knobs) <= set(_knob_names(variant))]
    if len(fitting) != 1:
        names = ", ".join(variant.variant for variant in fitting or variants.values())
        raise ArgumentError(
            f"config={show(config)} does not pick one variant; set 'variant' to one of: {names}"
        )
    return fitting[0](**knobs)


def resolve(op: Op, config: object) -> Instance:
    """The instance that a name, a dict of knobs or an instance stands for."""
    if isinstance(config, Instance):
        if not isinstance(config, op.variants):
            raise ArgumentError(f"config={config} belongs to another op; pass a {op.name} instance")
        return config
    if isinstance(config, str):
        return _from_name(op, config)
    if isinstance(config, Mapping):
        return _from_knobs(op, config)
    raise ArgumentTypeError(
        f"config={show(config)} is not an instance, an instance's name or a dict of knobs"
    )
