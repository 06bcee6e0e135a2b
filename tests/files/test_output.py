import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from moorage.files.output import check_writable, whole_file
from moorage.model.errors import InputError


def write(path, text, then=None):
    check_writable(path)
    with whole_file(path) as stream:
        stream.write(text)
        stream.flush()
        if then:
            raise then


def test_a_file_is_replaced_and_keeps_its_mode(tmp_path):
    path = tmp_path / "out.csv"
    path.write_text("old")
    path.chmod(0o600)
    write(path, "né\r\n")
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == ("né\r\n".encode(), 0o600)
    assert list(tmp_path.iterdir()) == [path]


def test_an_interruption_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "out.csv"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt):
        write(path, "half", then=KeyboardInterrupt)
    assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])


def test_a_link_stays_a_link(tmp_path):
    link = tmp_path / "latest"
    link.symlink_to("run-1")
    write(link, "new")
    assert (link.is_symlink(), (tmp_path / "run-1").read_text()) == (True, "new")


def test_a_named_pipe_is_written_to(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    check_writable(pipe)  # Must not wait for a reader.
    with ThreadPoolExecutor() as pool:
        heard = pool.submit(pipe.read_text)
        write(pipe, "new")
        assert (heard.result(), pipe.is_fifo()) == ("new", True)


def test_standard_output_is_added_to_where_the_shell_sent_it(tmp_path):
    script = "from moorage.files.output import *\nwith whole_file('/dev/stdout') as s: s.write('b')"
    path = tmp_path / "log"
    path.write_text("a")
    with path.open("a") as redirected:
        subprocess.run([sys.executable, "-c", script], stdout=redirected, check=True)
    assert path.read_text() == "ab"


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("missing/out.csv", "its folder does not exist"),
        (".", "it is a folder"),
        ("new/", "it is a folder"),
        ("x" * 300, "File name too long"),
        ("a\0b", "its name holds a NUL character"),
    ],
)
def test_a_bad_path_is_refused_beforehand(tmp_path, name, cause):
    with pytest.raises(InputError, match=f"cannot be written: {cause}"):
        check_writable(f"{tmp_path}/{name}")
    assert not list(tmp_path.iterdir())
