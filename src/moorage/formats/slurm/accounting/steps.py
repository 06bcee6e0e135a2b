"""Tells jobs from their steps, which hold nothing of their own."""

import re
from collections.abc import Sequence

_OF_JOBS_ONLY = ("User", "Partition", "Timelimit", "TimelimitRaw")
_SAVED_AS_NUMBER = re.compile(r"(\d{1,3}(?:[., ]\d{3})+|\d+)(?:[.,]0+)?|\d[.,]\d+E\+\d+")
_SPOILED_STEP = re.compile(r"^\d+,\d+$|\+$")
_PLAIN_IDS = re.compile(r"[0-9_\0]*")


class JobFinder:
    def __init__(self, names: Sequence[str]) -> None:
        self._id = next((names.index(n) for n in ("JobID", "JobIDRaw") if n in names), None)
        self._raw = names.index("JobIDRaw") if "JobIDRaw" in names else None
        self._owners = [names.index(name) for name in _OF_JOBS_ONLY if name in names]
        self._last = ""

    def ids(self, lines: Sequence[int], rows: Sequence[Sequence[str]]) -> list[str]:
        """Each row's job number, or else its line. It is empty for a step."""
        if self._id is not None and self._owners:
            column, owner = self._id, self._owners[0]
            ids = [cells[column] if cells[owner] else "" for cells in rows]
            if all(ids) and _PLAIN_IDS.fullmatch("\0".join(ids)):
                self._last = ids[-1]
                return ids
        return list(map(self._id_of, lines, rows))

    def _id_of(self, line: int, cells: Sequence[str]) -> str:
        job = "" if self._id is None else cells[self._id].strip()
        if self._raw is not None and job.endswith("+"):
            job = cells[self._raw]
        owned = bool("".join([cells[owner] for owner in self._owners]).strip())
        if "." in job and not (owned and (_SAVED_AS_NUMBER.fullmatch(job) or "[" in job)):
            return ""
        # The point may be lost: fixed width cuts it off, and a spreadsheet saves `4.0` as `4`.
        if self._owners and not owned and (job in ("", self._last) or _SPOILED_STEP.search(job)):
            return ""
        if not job.isdigit() and (number := _SAVED_AS_NUMBER.fullmatch(job)) and number[1]:
            job = re.sub(r"\D", "", number[1])
        self._last = job
        return job or str(line)
