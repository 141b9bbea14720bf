"""`npusched dashboard` as a process, and Chromium to look at it."""

import re
import shutil
import subprocess
from contextlib import contextmanager

from npu_sandbox.product import NPUSCHED

CHROMIUM = next(
    filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
)
_QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]


@contextmanager
def dashboard(kubeconfig, *options):
    """Yields the process and the address that it prints, with the token."""
    command = [*NPUSCHED, "dashboard", "--port", "0", "--kubeconfig", kubeconfig, *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process, re.search(r"http://\S+", process.stdout.readline())[0]
        finally:
            process.terminate()


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=_QUIET)
