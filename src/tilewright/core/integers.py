"""Integer arithmetic for tiles."""


def ceil_div(total: int, part: int) -> int:
    return -(-total // part)


def even_part(total: int, limit: int) -> int:
    """The size that cuts `total` most evenly into the fewest parts of at most `limit`."""
    return ceil_div(total, ceil_div(total, limit))


def next_power_of_two(number: int) -> int:
    return 1 << max(number - 1, 0).bit_length()


def powers_of_two(highest: int) -> tuple[int, ...]:
    """1, 2, 4, ... up to `highest`."""
    return tuple(1 << exponent for exponent in range(highest.bit_length()))
