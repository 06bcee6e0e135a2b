"""The shim: the small process that spawns work, reaps it, keeps time limits and reports exits.

It runs in a bare interpreter, as the top-level package `shim`, so that it starts at once and stays
small. These modules therefore import only the standard library and, relatively, each other.
"""
