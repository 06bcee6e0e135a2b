"""Small exports of sacct's, in the forms that it prints."""

from datetime import datetime, timedelta

JOB = {
    "JobID": "7",
    "JobName": "train",
    "User": "ana",
    "Account": "bio",
    "Partition": "batch",
    "QOS": "normal",
    "Submit": "2025-06-13T08:00:05",
    "Eligible": "2025-06-13T08:00:15",
    "Start": "2025-06-13T08:10:15",
    "End": "2025-06-13T09:10:45",
    "Elapsed": "01:00:30",
    "Timelimit": "1-00:00:00",
    "NCPUS": "8",
    "ReqTRES": "cpu=4,mem=2G,node=2",
    "AllocTRES": "cpu=8,gres/gpu=2,mem=3G,node=2",
    "State": "COMPLETED",
    "ExitCode": "0:0",
    "NodeList": "n[01,03]",
}
SUBMIT = 1_749_801_605


def job(number=7, without=(), **cells):
    return {k: v for k, v in (JOB | {"JobID": str(number)} | cells).items() if k not in without}


def step(number, **cells):
    return job(number, **dict.fromkeys(("User", "Partition", "QOS", "Timelimit"), ""), **cells)


def ran(number, start, end, elapsed=None, submit=None, **cells):
    """With times as in `2025-03-30T01:00:07`."""
    span = datetime.fromisoformat(end) - datetime.fromisoformat(start)
    elapsed = elapsed or f"{span.days}-{timedelta(seconds=span.seconds)}"
    waited = dict.fromkeys(("Submit", "Eligible"), submit or start)
    return job(number, Start=start, End=end, Elapsed=elapsed, **waited, **cells)


def parsable(*jobs, delimiter="|", end="", header=True):
    rows = [jobs[0].keys()] * header + [each.values() for each in jobs]
    return "".join(delimiter.join(row) + end + "\n" for row in rows).encode()


def fixed(*jobs, widths, header=True):
    """sacct pads and cuts by bytes."""

    def cell(name, text):
        raw, width = text.encode(), widths[name]
        raw = raw if len(raw) <= width else raw[: width - 1] + b"+"
        return (raw.ljust(width) if name == "JobID" else raw.rjust(width)) + b" "

    top = [{name: name for name in widths}, {name: "-" * width for name, width in widths.items()}]
    rows = [*(top if header else ()), *jobs]
    return b"".join(b"".join(cell(name, row[name]) for name in widths) + b"\n" for row in rows)


def facts(log):
    """All that a history says of its rows."""
    texts = (log.name, log.title, log.user, log.account, log.partition, log.qos, log.nodes)
    numbers = (log.submit, log.eligible, log.start, log.end, log.time_limit, log.exit_code)
    held = (log.cpu, log.memory, log.count, *log.resources.values())
    columns = (*texts, log.state, *numbers, *held)
    return list(zip(*(column.tolist() for column in columns), strict=True))
