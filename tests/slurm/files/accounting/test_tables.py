import csv
import io
import random

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import moorage
from moorage.model.errors import InputError
from sacct_exports import JOB, SUBMIT, facts, fixed, job, parsable, step

JOBS = (job(4), step("4.batch"), step("4.0"), job("5_1", JobName="a|b,c; żółć", NodeList="n1,gpu2"))
WIDTHS = {"JobID": 12, "JobName": 10, "User": 9, "Submit": 19, "Start": 19, "End": 19} | {
    **dict.fromkeys(("Elapsed", "Timelimit", "NCPUS", "AllocTRES", "State", "Account"), 10)
}


def resaved(jobs, **dialect):
    stream = io.StringIO()
    csv.writer(stream, **dialect).writerows([jobs[0], *(each.values() for each in jobs)])
    return stream.getvalue().encode("utf-8-sig")


def test_a_job_keeps_all_that_a_replay_needs(read):
    workload = read(parsable(job()), nodes="4x8")
    texts = ("7", "train", "ana", "bio", "batch", "normal", "n01 n03", "succeeded")
    times = (SUBMIT, SUBMIT + 10, SUBMIT + 610, SUBMIT + 4240, 86_400)
    assert facts(workload.log) == [(*texts, *times, 0, 8000, 3 * 2**30, 2, 2000)]
    assert (workload.dropped, workload.assumptions) == ({}, ())


@pytest.mark.parametrize("end", [False, True], ids=["-P", "-p"])
@pytest.mark.parametrize("delimiter", ["|", ",", ";", "\t", "\x1f", "^|^", "@", " | "])
def test_any_delimiter_with_or_without_a_header(read, delimiter, end):
    expected = facts(read(parsable(*JOBS, delimiter="\x1e")).log)
    assert [row[:2] for row in expected] == [("4", "train"), ("5_1", "a|b,c; żółć")]
    form = {"delimiter": delimiter, "end": delimiter * end}
    assert facts(read(parsable(*JOBS, **form)).log) == expected
    assert facts(read(parsable(*JOBS, **form, header=False), columns=list(JOB)).log) == expected


@pytest.mark.parametrize("seed", range(6))
def test_any_order_of_columns(read, seed):
    order = random.Random(seed).sample(list(JOB), len(JOB))
    shuffled = [{name: each[name] for name in order} for each in JOBS]
    expected = facts(read(parsable(*JOBS)).log)
    assert facts(read(parsable(*shuffled)).log) == expected
    assert facts(read(parsable(*shuffled, header=False), columns=order).log) == expected


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], deadline=None)
@given(
    name=st.text('ab|,"\n ', max_size=8).map("x{}x".format),
    line=st.text('ab|,"\n ', max_size=20).map("sbatch {}x".format),
)
def test_a_name_and_a_submit_line_may_hold_anything(read, name, line):
    wild = job(2, JobName=name, SubmitLine=line, ReqCPUS="4")
    plain = {"SubmitLine": "", "ReqCPUS": "4"}
    log = read(parsable(job(1, **plain), wild, wild | {"JobID": "3"}, job(4, **plain))).log
    assert log.title.tolist() == ["train", name, name, "train"]
    assert len({row[2:] for row in facts(log)}) == 1


@pytest.mark.parametrize("later", ["WorkDir", "Comment", "JobName"])
def test_a_pipe_that_either_of_two_columns_could_hold_is_the_submit_lines(read, later):
    row = job(without=["User", "JobName"], SubmitLine="ls|wc") | {"User": "ana", later: "x"}
    assert read(parsable(row)).log.user.tolist() == ["ana"]


def test_the_last_delimiter_of_a_row_without_a_header_is_no_part_of_a_name(read):
    row = job(without=["JobName"]) | {"JobName": "a|b"}
    rows = parsable(row, row | {"JobID": "8", "JobName": "c"}, end="|", header=False)
    assert read(rows, columns=list(row)).log.title.tolist() == ["a|b", "c"]


def test_a_name_in_the_last_column_may_too(read):
    rows = [job(n, without=["JobName"]) | {"JobName": "one\ntwo|three"} for n in (1, 2)]
    assert read(parsable(*rows)).log.title.tolist() == ["one\ntwo|three"] * 2


def test_what_a_terminal_adds_is_passed_over(read):
    before = b"[ana@login ~]$ sacct -P -o JobID,Submit,Start,End\n"
    second = parsable(job(2)) + b"sacct: warning: too wide a range\n[ana@login ~]$ \n"
    assert read(before + parsable(job(1)) + b"\n" + second).log.name.tolist() == ["1", "2"]


def test_a_row_that_is_cut_short_is_named_and_swallows_no_other(fault):
    lines = parsable(job(1), job(2), job(3)).splitlines()
    lines[2] = b"2|tra"
    assert fault(b"\n".join(lines)).startswith("a:3: this row has 2 cells")


def test_a_spoiled_column_is_named_once(fault):
    rows = [job(1), job(2, NCPUS="many"), job(3, NCPUS="many")]
    assert fault(parsable(*rows)).startswith(
        'a:3: NCPUS is "many", which sacct does not write. So it is in 1 more of the rows.'
    )


def test_missing_columns_are_named_with_the_command(read, fault):
    message = fault(parsable(job(without=["Start", "End", "Elapsed"])))
    assert "lacks the columns Start and End." in message
    columns = message.partition(" -o ")[2].split()[0].split(",")
    advised = read(parsable({name: JOB[name] for name in columns}), nodes="4x8")
    assert (facts(advised.log), advised.assumptions) == (facts(read(parsable(job())).log), ())


def test_without_a_header_the_flag_is_asked_for(fault):
    for content in (parsable(job(), header=False), fixed(job(), widths=WIDTHS, header=False)):
        assert "--columns JobID," in fault(content)
    assert "do not match the 19 names" in fault(
        parsable(job(), header=False), columns=[*JOB, "Cluster"]
    )


@pytest.mark.parametrize("trimmed", [False, True])
@pytest.mark.parametrize("header", [True, False])
def test_fixed_width_is_counted_in_bytes_and_says_what_it_cut(read, header, trimmed):
    long = {"Timelimit": "14-00:00:00", "State": "OUT_OF_MEMORY", "Account": ""}
    rows = [job("123456789_10", JobName="żółćżó", **long), step("123456789_10.batch"), job(8)]
    content = fixed(*rows, widths=WIDTHS, header=header)
    if trimmed:
        content = b"\r\n".join(line.rstrip() for line in content.splitlines())
    workload = read(content, columns=list(WIDTHS))
    log = workload.log
    assert (log.title.tolist(), log.cpu.tolist()) == (["żółć+", "train"], [8000, 8000])
    assert (log.time_limit[0], log.state.at(0)) == (14 * 86_400, "out_of_memory")
    assert any("cut values of AllocTRES" in each for each in workload.assumptions)


def test_jobs_whose_numbers_were_cut_alike_stay_apart(read):
    rows = [job(f"123456789_10{index}") for index in range(3)]
    assert len(read(fixed(*rows, widths=WIDTHS)).log) == 3


def test_a_row_out_of_line_is_refused(fault):
    content = fixed(job(1), job(2), widths=WIDTHS).replace(b"2    ", b"2")
    assert fault(content).startswith("a:4: this row does not fit the columns.")


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("delimiter", ",;\t|")
def test_a_spreadsheets_quotes(read, delimiter, quoting):
    rows = [*JOBS, job(9, JobName='say "hi",\nthen go')]
    log = read(resaved(rows, delimiter=delimiter, quoting=quoting)).log
    assert facts(log) == facts(read(parsable(*rows)).log)


def test_a_spreadsheets_idea_of_numbers_and_clocks(read):
    cells = {"Elapsed": "1:00:30 AM", "Timelimit": "36:00:00", "ExitCode": "03:00:00"}
    rows = [job("1,234,567", NCPUS="1,024", AllocTRES="", **cells), step("1234567"), step("4,1")]
    log = read(resaved(rows, delimiter=";")).log
    assert (log.name.tolist(), log.cpu[0], log.exit_code[0]) == (["1234567"], 1_024_000, 3)
    assert (log.runtime[0], log.time_limit[0]) == (3630, 36 * 3600)


def test_a_file_that_a_spreadsheet_split_at_its_commas(read):
    rows = [job(1), job(2, JobName='a "b"', AllocTRES="cpu=8")]
    cells = [line.split(",") for line in parsable(*rows).decode().splitlines()]
    stream = io.StringIO()
    csv.writer(stream).writerows((row + [""] * 9)[:9] for row in cells)
    assert facts(read(stream.getvalue().encode()).log) == facts(read(parsable(*rows)).log)


def test_an_export_without_jobs_is_an_empty_log(read):
    assert len(read("|".join(JOB).encode()).log) == 0


def test_a_workload_that_speaks_of_sacct_is_a_workload(read):
    text = """
        # JobID|Submit|Start|End
        jobs:
          - {name: export, command: "echo JobID,Submit,Start,End,COMPLETED,a,b"}
    """
    assert [each.name for each in read(text).jobs] == ["export"]


@pytest.mark.parametrize("seed", range(30))
def test_damage_gives_a_log_or_a_complaint(read, seed):
    chance = random.Random(seed)
    forms = (parsable(*JOBS), parsable(*JOBS, delimiter=","), fixed(*JOBS, widths=WIDTHS))
    content = bytearray(chance.choice(forms))
    for _ in range(3):
        at = chance.randrange(len(content))
        content[at : at + chance.randrange(3)] = chance.choice(
            [b"", b"|", b",", b"\n", b"9" * 25, b"-", b"+", b'"', b"\xff", b"["]
        )
    try:
        log = read(bytes(content)).log
    except InputError as error:
        assert all(each.origin.file == "a" for each in error.diagnostics)  # noqa: PT017
    else:
        assert ((log.submit <= log.start) & (log.start <= log.end) & (log.count > 0)).all()


@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
@pytest.mark.parametrize("name", ["one\ntwo", 'say "a",\n\nb;\nc'])
def test_a_spreadsheet_keeps_a_newline_within_quotes(read, delimiter, name):
    jobs = [job(4), job(5, JobName=name), job(6)]
    name_last = [{k: v for k, v in j.items() if k != "JobName"} | j for j in jobs]
    for each in (jobs, name_last):
        rows = facts(read(resaved(each, delimiter=delimiter)).log)
        assert [row[1] for row in rows] == ["train", name, "train"]
        assert rows[1][2:] == rows[0][2:]


def test_to_sacct_a_lone_quote_opens_nothing(read):
    jobs = job(4, JobName='"odd'), job(5), job(6, JobName='even"')
    rows = facts(read(parsable(*jobs, delimiter=";")).log)
    assert [row[1] for row in rows] == ['"odd', "train", 'even"']


@pytest.mark.parametrize("use", [moorage.score, moorage.simulate, moorage.advise])
def test_an_export_in_which_nothing_ran_says_so(read, use):
    with pytest.raises(InputError, match="no job that ran: it has no rows"):
        use(read("|".join(JOB) + "\n"))
    with pytest.raises(InputError, match="no job that ran: still waiting"):
        use(read(parsable(job(State="PENDING"))))
