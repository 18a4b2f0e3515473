"""The `tilewright` command. Kernels import `tilelang`.

Installing TileLang overwrites files of the package `tilelang`, and removing it deletes them. This package is out of its
reach, and holds a spare copy of those files. It must work when `tilelang` cannot be imported.
"""
