"""Slurm's exports of two periods both hold the jobs that lasted from one into the other."""

import re
from dataclasses import replace

import numpy as np

from moorage.model.history import History, Ints, Mask

REPEATED = "listed twice"

_ZONE_STEP, _WIDEST_ZONES = 900, 26 * 3_600
_SPOILED = re.compile(r"\+$|E\+")
"""Fixed width or a spreadsheet has cut such a number short, so several jobs may have it."""


def repeated(history: History, among: Mask) -> Mask:
    """The rows that tell of the same run as another, which knows at least as much of its end."""
    earlier, later = _namesakes(history, among)
    same = (history.start[earlier] == history.start[later]) & (
        history.submit[earlier] == history.submit[later]
    )
    again = np.zeros(len(history), dtype=np.bool_)
    again[later[same]] = True
    return again


def on_one_clock(history: History, file: Ints, among: Mask) -> History:
    """One file may be in summer time, or in Unix time. The runs that two files share show that."""
    earlier, later = _namesakes(history, among)
    swap = file[earlier] > file[later]
    earlier, later = np.where(swap, later, earlier), np.where(swap, earlier, later)
    apart = history.start[earlier] - history.start[later]
    wait, running = history.start - history.submit, history.running
    unended = (running[earlier] | running[later]) & (wait[earlier] == wait[later])
    shared = unended | (history.runtime[earlier] == history.runtime[later])
    shared &= apart % _ZONE_STEP == 0
    shared &= (abs(apart) <= _WIDEST_ZONES) & (file[earlier] != file[later])
    shift = np.full(int(file.max(initial=0)) + 1, np.nan)
    pairs, votes = np.unique(
        np.column_stack([file[earlier], file[later], apart])[shared], axis=0, return_counts=True
    )
    links = [(int(a), int(b), gap) for a, b, gap in pairs[np.argsort(-votes, kind="stable")]]
    while np.isnan(shift).any():
        link = next((x for x in links if np.isnan(shift[x[0]]) != np.isnan(shift[x[1]])), None)
        if link is None:
            shift[np.isnan(shift).argmax()] = 0
        elif np.isnan(shift[link[1]]):
            shift[link[1]] = shift[link[0]] + link[2]
        else:
            shift[link[0]] = shift[link[1]] - link[2]
    by = shift[file]
    return replace(
        history,
        submit=history.submit + by,
        eligible=history.eligible + by,
        start=history.start + by,
        end=history.end + by,
    )


def _namesakes(history: History, among: Mask) -> tuple[Ints, Ints]:
    """Pairs of rows with one number and one user, each with the next to start."""
    rows = np.flatnonzero(among)
    name, user = history.name.codes, history.user.codes
    rows = rows[np.bincount(name[rows])[name[rows]] > 1]
    sound = [not _SPOILED.search(text) for text in history.name[rows].tolist()]
    rows = rows[np.flatnonzero(sound)]
    # Of one run, the row that has ended comes first, and then the one that has run the longest.
    unknown = np.where(history.running, -np.nan_to_num(history.runtime), -np.inf)[rows]
    rows = rows[np.lexsort((unknown, history.start[rows], user[rows], name[rows]))]
    earlier, later = rows[:-1], rows[1:]
    same = (name[earlier] == name[later]) & (user[earlier] == user[later])
    return earlier[same], later[same]
