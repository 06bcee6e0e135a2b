"""A real Chromium."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from needs import need


@contextmanager
def chromium():
    program = need(shutil.which("chromium"), "Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)
