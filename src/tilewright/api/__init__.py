"""The public functions.

The body of an array function only describes its call: it returns a `Call`, which `@operation` then plans,
caches and runs. So the types that a caller sees are in the .pyi files, which scripts/stubs.py writes.
"""
