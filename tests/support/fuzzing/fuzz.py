"""Coverage-guided fuzzing with atheris: `make fuzz`. The arguments are libFuzzer's.

The first is the folder of the corpus, which is kept. What fails is written beside it.
"""

import importlib
import pkgutil
import random
import sys
import tempfile
import warnings
from pathlib import Path

import atheris

READERS = [
    f"moorage.{package}"
    for package in (
        *("files", "history", "spec", "importers", "loading"),
        *("slurm.accounting", "slurm.config", "kubernetes.objects", "kubernetes.translate"),
    )
]

with atheris.instrument_imports(include=READERS):
    for package in map(importlib.import_module, READERS):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            importlib.import_module(module.name)

from fuzzing.target import exercise, mutated  # noqa: E402
from samples import SAMPLES  # noqa: E402


def mutate(data, longest, seed):
    chance = random.Random(seed)
    if chance.random() < 0.4:
        return atheris.Mutate(data, longest)
    return mutated(data, chance)[:longest]


def main():
    corpus, swallowed = Path(sys.argv[1]), []
    corpus.mkdir(parents=True, exist_ok=True)
    for name, text in SAMPLES.items():
        (corpus / name).write_text(text)
    warnings.simplefilter("error")
    sys.unraisablehook = swallowed.append  # where a kernel's IndexError ends up
    with tempfile.TemporaryDirectory() as folder:

        def one(data):
            exercise(data, Path(folder))
            assert not swallowed, swallowed[0]

        defaults = [f"-artifact_prefix={corpus}-", "-timeout=60", "-max_len=8192"]
        atheris.Setup([sys.argv[0], *defaults, *sys.argv[1:]], one, custom_mutator=mutate)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
