import random
import re

import pytest

from roost.features.channels.channel import Button, Content
from roost.features.slack.blocks import actions, render
from roost.features.slack.channel import SlackChannel
from support.slack_blocks import Reading

PINGS = "<!channel> <!here|here> <@U123> <!subteam^S1> @everyone &lt;!channel&gt;"


def markdown(text):
    return render(Content(text, is_markdown=True))


def read(parts):
    return [Reading(part.blocks, part.preview) for part in parts]


def elements(text):
    (part,) = markdown(text)
    return part.blocks[0]["elements"]


@pytest.mark.parametrize(
    ("source", "shown"),
    [
        ("# Title\n\nSome **bold** and `a_b*c`.", "Title\n\nSome bold and a_b*c."),
        ("3. a\n4. b\n   - c\n5. d", "3. a\n4. b\n  • c\n5. d"),
        ("1. run\n   ```\n   make\n   ```\n2. wait", "1. run\nmake\n2. wait"),
        ("- a\n-\n- b", "• a\n•  \n• b"),
        ("0. a\n1. b", "• 0. a\n1. b"),
        ("a < b && c > d, <div>x</div>", "a < b && c > d, <div>x</div>"),
        (
            "[main](src/main.py) and [](https://a.example)",
            "main (src/main.py) and  (https://a.example)",
        ),
        ("[1]: https://a.example", "[1]: https://a.example"),
        ("```two words\ncode\n```", "two words\ncode"),
        ("| a |\n|---|\n| b | lost? |", "| a |\n|---|\n| b | lost? |"),
        ("> " * 40 + "deep", "> " * 40 + "deep"),
    ],
)
def test_what_a_person_reads(source, shown):
    assert [reading.text for reading in read(markdown(source))] == [shown]


def test_styles_links_quotes_and_code_are_slacks_own():
    source = "***a*** [b](https://b.example) https://c.example/d.\n\n> q\n\n```py\nx = `1` * 2\n```"
    section, quote, code = elements(source)
    assert [leaf for leaf in section["elements"] if leaf.get("text") != " "] == [
        {"type": "text", "text": "a", "style": {"bold": True, "italic": True}},
        {"type": "link", "url": "https://b.example", "text": "b"},
        {"type": "link", "url": "https://c.example/d"},
        {"type": "text", "text": "."},
    ]
    assert quote["type"] == "rich_text_quote"
    assert code == {
        "type": "rich_text_preformatted",
        "language": "py",
        "elements": [{"type": "text", "text": "x = `1` * 2"}],
    }


def test_a_picture_is_a_link_so_that_slack_fetches_nothing():
    (section,) = elements("![chart](https://a.example/?secret)")
    link = {"type": "link", "url": "https://a.example/?secret", "text": "chart"}
    assert section["elements"] == [link]


def test_each_table_is_a_table_and_ends_its_message():
    table = "| Name | Cost |\n|---|--:|\n| `a` | 1 |\n| b | |\n"
    parts = markdown(f"Before\n\n{table}\nBetween\n\n{table}\nAfter")
    shown = "Name | Cost\na | 1\nb |  "
    assert [one.text for one in read(parts)] == [f"Before\n{shown}", f"Between\n{shown}", "After"]
    assert [column["align"] for column in parts[0].blocks[1]["column_settings"]] == [
        "left",
        "right",
    ]


def test_a_long_table_repeats_its_heading_and_a_wide_one_is_code():
    pieces = read(markdown("| n |\n|---|\n" + "".join(f"| {n} |\n" for n in range(250))))
    rows = [one.text.split("\n") for one in pieces]
    assert [row[0] for row in rows] == ["n"] * 3
    assert [cell for row in rows for cell in row[1:]] == [str(n) for n in range(250)]
    wide = "| column " * 21 + "|\n" + "|---" * 21 + "|"
    assert elements(wide)[0]["elements"] == [{"type": "text", "text": wide}]


@pytest.mark.parametrize(
    "content",
    [
        Content(PINGS),
        Content("", code=PINGS),
        Content(f"**{PINGS}** `{PINGS}` [x](<!channel>)\n\n| a |\n|-|\n| <@U1> |", True),
    ],
)
def test_nothing_pings_and_the_words_stay(content):
    parts = render(content)
    for reading in read([*parts, *(part.unformatted() for part in parts)]):
        assert not reading.pings
        assert "<!channel>" in reading.text


@pytest.mark.parametrize("text", ["x", "😀", "\n.", "http://a.b ", "<&"])
def test_the_limits_that_the_core_is_told_hold(text):
    limits = SlackChannel.limits
    half = text * (limits.message_units // len(text.encode("utf-16-le")))
    (part,) = render(Content(half, code=half, language="diff"))
    label = "{:0" + str(limits.label_characters) + "}"
    buttons = [Button(label.format(n), "d" * limits.button_bytes) for n in range(limits.buttons)]
    reading = Reading(part.blocks + actions(buttons, "1700000000.000001"))
    assert reading.text == f"{half}\n{half}"
    assert len(reading.buttons) == limits.buttons
    assert len(part.preview.encode()) <= 4000


def test_blank_content_gives_no_part():
    assert render(Content(" \n")) == markdown("") == []


@pytest.mark.parametrize("seed", range(30))
def test_any_markdown_fits_and_loses_no_word(seed):
    chance = random.Random(seed)
    marks = [
        *("**", "*", "~~", "`", "\n```\n", "\n", "\n\n", "\n- ", "\n  - ", "\n7. ", "\n> ", "\n# "),
        *(" | ", "\n\n| a | b |\n|---|---|\n", "[", "](https://a.example/)", "](", ")", "![", "\\"),
        *("<!here>", " https://a.example/x ", "😀" * 300, "=" * 2500, " ", " "),
    ]
    words = [f"w{number}x" for number in range(chance.choice([20, 200, 1500]))]
    weights = [chance.random() ** 4 / len(mark) ** 0.5 for mark in marks]
    parts = markdown("".join(word + chance.choices(marks, weights)[0] for word in words))
    assert not any(reading.pings for reading in read(parts))
    shown = "".join(reading.text for reading in read(part.unformatted() for part in parts))
    assert set(re.findall(r"w\d+x", shown)) == set(words)
