def mix(k, dtype, unroll):
    columns, scale = k.scalars[0], k.scalars[1].to(dtype)
    for row in k.loop(k.first, k.last):
        a, b, total, gap, square = (
            k.buffer(name, dtype) + row * columns for name in ("a", "b", "total", "gap", "square")
        )
        for span in k.spans(columns, k.lanes(dtype), unroll=bool(unroll)):
            x, y = a.load(span), b.load(span)
            z = k.buffer("c", dtype).load(span) if "c" in k.buffers else 0
            total.store(span, x * y + z)
            gap.store(span, x - scale * y)
            (k.buffer("greater", "int16") + row * columns).store(span, x > y)
            square.store(span, (x + z) * (x + z))
