"""The settings of `make docs`, which fails on a link to a page, heading or file that does not exist."""

project = html_title = "pulumi-salt"
extensions = ["myst_parser"]
html_theme = "furo"
html_show_copyright = False
# The same anchors as on GitHub, where the pages are read too.
myst_heading_anchors = 4
# Excerpts have "..." in them.
suppress_warnings = ["misc.highlighting_failure"]
