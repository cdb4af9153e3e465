"""The manual's own examples, for tests that follow it."""

import re

from lab.checkout import ROOT


def example(page, heading):
    """The first block of code under that heading."""
    section = re.split(rf"^#+ {re.escape(heading)}$", (ROOT / "docs" / page).read_text(), flags=re.MULTILINE)[1]
    return re.search(r"^```\w*\n(.*?)^```$", section, re.MULTILINE | re.DOTALL)[1]
