"""Prints a program that uses every public name. A type checker that accepts it knows all that exist at run time."""

import tilelang
import tilelang.language as T

print("# pyright: reportUnusedExpression=false")
print("import tilelang\nimport tilelang.language as T")
for prefix, module in (("tilelang", tilelang), ("T", T), ("tilelang.layout", tilelang.layout)):
    print(*(f"{prefix}.{name}" for name in module.__all__), sep="\n")
