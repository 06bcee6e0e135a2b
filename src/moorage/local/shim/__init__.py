"""The small process that spawns work, reaps it, keeps its time limits and reports its exits.

It runs in a bare interpreter, as the top-level package `keeper`, so that it starts at once and
stays small. These modules therefore import only the standard library and, relatively, each other.
"""
