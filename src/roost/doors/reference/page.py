"""Turns the reference into a web page, which needs no script but the theme's."""

from html import escape
from itertools import pairwise

from markdown_it import MarkdownIt

from roost.doors.reference.markdown import anchor

TEMPLATE = """\
<!doctype html>
<html lang="en">
<head>
  <meta charset="utf-8">
  <meta name="viewport" content="width=device-width, initial-scale=1">
  <meta name="color-scheme" content="light dark">
  <title>Routes · Roost</title>
  <link rel="icon" href="assets/icon.svg">
  <link rel="stylesheet" href="assets/css/base.css">
  <link rel="stylesheet" href="assets/css/docs.css">
  <script src="assets/theme.js"></script>
</head>
<body>
<nav aria-label="Contents">
  <a class="home" href="./"><img src="assets/icon.svg" alt="" width="22" height="22">Roost</a>
  {contents}
</nav>
<main>{text}</main>
</body>
</html>
"""


def html_of(markdown: str) -> str:
    parser = MarkdownIt("commonmark", {"html": False}).enable("table")
    tokens, contents = parser.parse(markdown), []
    for opening, inline in pairwise(tokens):
        if opening.type == "heading_open":
            title = "".join(part.content for part in inline.children or [])
            opening.attrSet("id", anchor(title))
            if opening.tag == "h2":
                contents.append(f'<a href="#{anchor(title)}">{escape(title)}</a>')
    text = parser.renderer.render(tokens, parser.options, {})
    return TEMPLATE.format(contents="\n  ".join(contents), text=text)
