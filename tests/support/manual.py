"""The manual's own examples, for tests that follow it."""

import re

from lab.checkout import ROOT

MANUAL = ROOT / "docs/manual"


def blocks(text, language=r"\w*"):
    found = re.findall(r"^```(\w*)\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)
    return [code for its_language, code in found if re.fullmatch(language, its_language)]


def example(page, heading):
    """The first block of code under that heading."""
    return blocks(re.split(rf"^#+ {re.escape(heading)}$", (MANUAL / page).read_text(), flags=re.MULTILINE)[1])[0]
