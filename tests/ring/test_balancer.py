import difflib
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np

from command import install_command
from mpi_programs import EXAMPLES, Ranks, heat_moves, heat_result, need_mpi


def python(program):
    return subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)


def test_rows_move_whole_and_in_order_and_bad_input_raises_on_every_rank():
    with Ranks(3) as ranks:
        ranks.start(Path(__file__).with_name("shuffling.py"))
        assert ranks.output().count("passed") == 3


def test_the_plain_example_solves_the_heat_equation():
    plate = np.outer(np.arange(50) % 97, np.arange(50) % 89) / 100
    plate = np.vstack([np.full(50, 100.0), plate, np.zeros(50)])
    for _ in range(30):
        around = plate[:-2, 1:-1] + plate[2:, 1:-1] + plate[1:-1, :-2] + plate[1:-1, 2:]
        plate[1:-1, 1:-1] = around / 4
    with Ranks(2) as ranks:
        ranks.start(EXAMPLES / "heat.py", 50, 30)
        assert f"checksum {zlib.crc32(plate[1:-1]):08x}" in ranks.output()


def test_shares_follow_the_paces_and_the_numbers_are_those_of_the_serial_solver():
    with Ranks(2) as ranks:
        ranks.start(Path(__file__).with_name("paced.py"), EXAMPLES / "heat_balanced.py", 200, 60)
        balanced = ranks.output()
    with Ranks(1) as alone:
        alone.start(EXAMPLES / "heat.py", 200, 60)
        assert heat_result(balanced)[0] == heat_result(alone.output())[0]
    moves = heat_moves(balanced)
    assert (moves[0], moves[-1]) == ([150, 50], [50, 150])


def test_the_balanced_example_is_a_few_lines_from_the_plain_one():
    texts = [(EXAMPLES / name).read_text().splitlines() for name in ("heat.py", "heat_balanced.py")]
    assert sum(line.startswith("+") for line in difflib.ndiff(*texts)) <= 12


def test_it_imports_nothing_of_moorage_but_the_ring():
    need_mpi()
    names = python(
        "import sys, mpi4py; mpi4py.rc.initialize = False\n"
        "from moorage.ring import Balancer; print(*sys.modules)"
    ).stdout.split()
    assert "moorage.ring.balancer" in names
    assert {name.split(".")[1] for name in names if name.startswith("moorage.")} == {"ring"}


def test_without_the_extra_it_names_the_command():
    done = python("import sys; sys.modules['mpi4py'] = None; from moorage.ring import Balancer")
    assert f"`{install_command('mpi')}`" in done.stderr.splitlines()[-1]
