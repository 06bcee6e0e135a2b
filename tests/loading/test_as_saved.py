"""Every format, in every way that people save and paste files, reads as the clean one does."""

import gzip
from dataclasses import replace
from textwrap import indent

import pytest

from moorage.files.source import read_source
from sacct_exports import facts
from samples import SAMPLES

WAYS = {
    "a byte-order mark": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 without a mark": lambda text: text.encode("utf-16-be"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "no last line end": lambda text: text.rstrip("\n"),
    "trailing blanks": lambda text: text.replace("\n", " \t\n"),
    "blank lines around": lambda text: f"\n \n{text}\n\n",
    "blank lines between": lambda text: text.replace("\n", "\n\n"),
    "a prompt": lambda text: f"$ cat file\n{text}",
    "a long prompt, and the next": lambda text: f"ana@login:~/x$ cat f\n{text}ana@login:~/x$ ",
    "a prompt in brackets": lambda text: f"(base) [ana@login x]$ cat f\n{text}",
    "PowerShell's prompt": lambda text: f"PS C:\\Users\\ana> type f\n{text}",
    "a code fence": lambda text: f"```text\n{text}```\n",
}
TABLES = ["history", "sacct", "sacct of fixed width", "sacctmgr", "SWF", "jobcomp"]
PRINTOUTS = ["scontrol show nodes", "scontrol show config"]


@pytest.fixture
def essence(read):
    def essence(content):
        workload = read(content if isinstance(content, bytes) else content.encode())
        said = [warning.cause for warning in workload.warnings]
        return (
            replace(workload, log=None, warnings=()),
            workload.log and str(facts(workload.log)),
            said,
        )

    return essence


@pytest.mark.parametrize("name", SAMPLES)
def test_a_file_reads_the_same_however_it_was_saved(essence, name):
    clean = essence(SAMPLES[name])
    assert [way for way, save in WAYS.items() if essence(save(SAMPLES[name])) != clean] == []


def test_messages_count_the_lines_that_were_pasted(fault):
    assert fault("$ cat a\n```\nnodes: 3\n```\n").startswith("a:3: ")


@pytest.mark.parametrize("name", TABLES + PRINTOUTS)
def test_a_title_above_a_table_is_skipped(essence, name):
    assert essence(f"Jobs of June, all users\n\n{SAMPLES[name]}") == essence(SAMPLES[name])


@pytest.mark.parametrize("name", TABLES)
def test_files_that_were_joined_read_the_same_with_their_marks(tmp_path, name):
    (tmp_path / "joined").write_bytes(SAMPLES[name].encode("utf-8-sig") * 2)
    assert read_source(tmp_path / "joined").text == SAMPLES[name] * 2


def test_a_stray_byte_garbles_no_other_line(read):
    cut_short = SAMPLES["sacct"].encode().replace(b"train", "訓練".encode()[:-1])
    assert read(cut_short).log.title.tolist()[1] == "größer"


@pytest.mark.parametrize("name", ["workload", "workload as JSON", "Kubernetes", "slurm.conf"])
def test_a_title_is_named_where_the_format_allows_none(fault, name):
    assert 'If "Our cluster" is a title' in fault(f"Our cluster\n\n{SAMPLES[name]}")


@pytest.mark.parametrize("name", TABLES + PRINTOUTS + ["slurm.conf", "workload"])
def test_a_file_that_was_indented_in_a_mail_reads_the_same(essence, name):
    assert essence(indent(SAMPLES[name], "    ")) == essence(SAMPLES[name])


@pytest.mark.parametrize(
    ("name", "usual", "other"),
    [
        ("sacct", "cpu=8,gres/gpu=2,mem=3G", "CPU=8,GRES/GPU=2,Mem=3g"),
        ("sacct as JSON", '"count": 8', '"count": 8.0'),
        ("sacctmgr", "|", "| "),
        ("scontrol show nodes", "NodeName", "nodename"),
        ("scontrol show nodes", "CPUTot", "CPUTOT"),
        ("workload", "{gpu: 2}", "{GPU: 2}"),
    ],
)
def test_another_spelling_reads_the_same(essence, name, usual, other):
    assert usual in SAMPLES[name]
    assert essence(SAMPLES[name].replace(usual, other)) == essence(SAMPLES[name])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("policy: {efficiency: {utilization: 0,5, first_job: 1}}", "the comma cuts 0,5 in two"),
        ("jobs: [{name: a, env: {CUDA_VISIBLE_DEVICES: 0,1}}]", 'Write "0,1" in its quotes'),
        ("nodes:\n- name: “n[1-2]”", "a:2: “n[1-2]” begins with a curly quote"),
        ("jobs: [{name: a, command: “echo: hi”}]", "Type the quotes again"),
    ],
)
def test_what_yaml_would_take_otherwise_than_it_was_meant_is_refused(fault, text, cause):
    assert cause in fault(text)


def test_commas_and_curly_quotes_stay_where_they_are_meant(read):
    (job,) = read('jobs: [{name: a,account: null,cpu: 2,user:  ,command: "“hi”"}]').jobs
    assert (job.step.request.cpu, job.step.process.command[-1]) == (2000, "“hi”")


@pytest.mark.parametrize("name", ["SWF", "history"])
def test_a_log_beside_its_gzipped_copy_counts_once(read, name):
    workload = read(SAMPLES[name], gzip.compress(SAMPLES[name].encode()))
    assert len(workload.log) == 3
    assert list(map(str, workload.warnings)) == ["b: is skipped, since it holds the same as a."]
