"""The command line. Commands import what they need lazily, so that each starts quickly."""

from moorage.cli.app import main

__all__ = ["main"]
