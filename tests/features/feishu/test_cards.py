import random
import re

import pytest

from roost.features.channels.channel import Address, Button, Content
from roost.features.feishu.api import as_json
from roost.features.feishu.cards import card, render
from roost.features.feishu.channel import FeishuChannel
from support.feishu_api import MAX_CARD_REQUEST_BYTES
from support.feishu_cards import Reading

PINGS = '<at id=all></at> <AT user_id="all">x</AT> <at\nid=ou_1></at> &#60;at id=all&#62;'
THREAD = Address("oc_" + "0" * 32, "om_" + "0" * 32, True)
LIMITS = FeishuChannel.limits
BUTTONS = [
    Button(f"{n:02}".ljust(LIMITS.label_characters, "😀"), "d" * LIMITS.button_bytes)
    for n in range(LIMITS.buttons)
]


def markdown(text):
    return render(Content(text, is_markdown=True))


def read(parts, buttons=()):
    cards = [card(part, buttons, THREAD) for part in parts]
    for one in cards:
        body = {"msg_type": "interactive", "content": as_json(one), "uuid": "0" * 32}
        assert len(as_json(body | {"receive_id": THREAD.chat}).encode()) <= MAX_CARD_REQUEST_BYTES
    return [Reading(one) for one in cards]


@pytest.mark.parametrize(
    ("source", "html"),
    [
        ("# Title", "<p><strong>Title</strong></p>"),
        ("**a** *b* ~~c~~ `d_*`", "<strong>a</strong> <em>b</em> <s>c</s> <code>d_*</code>"),
        ("**注意：**不要删除", "<strong>注意：</strong>不要删除"),  # noqa: RUF001
        ("3. a\n4. b\n   - c", '<ol start="3"><li>a</li><li>b<ul><li>c</li></ul></li></ol>'),
        ("> q", "<blockquote><p>q</p></blockquote>"),
        ("````py\n```\n````", '<code class="language-python">```</code>'),
        ("| a |\n|--:|\n| `b\\|c` |", '<td style="text-align:right"><code>b|c</code></td>'),
        ("[a](https://a.example/(b))", '<a href="https://a.example/%28b%29">a</a>'),
        ("![chart](https://a.example/c.png)", '<p><a href="https://a.example/c.png">chart</a>'),
        ("<font color='red'>a</font>", "&lt;font color='red'&gt;a&lt;/font&gt;"),
    ],
)
def test_markdown_becomes_the_cards_own(source, html):
    (reading,) = read(markdown(source))
    assert html in re.sub("[\n\u200b]", "", reading.html)


def test_plain_text_and_code_stay_as_they_are():
    text, code = "# a *b* [c](d)\n1. e &amp; <f>\n    - g\n===", "  ``` `x` **y**"
    assert [one.text for one in read(render(Content(text, code=code)))] == [f"{text}\n{code}"]


def test_many_tables_go_in_several_cards_and_a_long_one_repeats_its_heading():
    assert [one.tables for one in read(markdown("| a |\n|---|\n| 1 |\n\n" * 9))] == [4, 4, 1]
    (long,) = read(markdown("| n |\n|---|\n" + "".join(f"| {n} |\n" for n in range(250))))
    cells = long.text.split("\n")
    assert cells.count("n") == long.tables == 3
    assert [cell for cell in cells if cell != "n"] == [str(n) for n in range(250)]


@pytest.mark.parametrize(
    "content",
    [
        Content(PINGS),
        Content("", code=PINGS),
        Content(f"**{PINGS}** `{PINGS}` [x](<at id=all>)\n\n| a |\n|-|\n| <at id=all> |", True),
        Content("```<at id=all></at>\ncode\n```", True),
    ],
)
def test_nothing_pings_and_the_words_stay(content):
    parts = render(content)
    for reading in read([*parts, *(part.unformatted() for part in parts)], [Button(PINGS, "d")]):
        assert not reading.pings
        assert "<at id=all>" in reading.text


@pytest.mark.parametrize("text", ["x", "😀", "汉", "\n.", "http://a.b ", "<&", '"', "\\", "\x01"])
def test_the_limits_that_the_core_is_told_hold(text):
    half = text * (LIMITS.message_units // len(text.encode("utf-16-le")))
    (part,) = render(Content(half, code=half, language="diff"))
    for reading in read([part, part.unformatted()], BUTTONS):
        assert len(reading.buttons) == LIMITS.buttons
        assert len(reading.text.split()) == len(f"{half}\n{half}".split())


def test_blank_content_gives_no_part():
    assert render(Content(" \n")) == markdown("") == []


@pytest.mark.parametrize("seed", range(20))
def test_any_markdown_fits_and_loses_no_word(seed):
    chance = random.Random(seed)
    marks = [
        *("**", "*", "~~", "`", "\n```\n", "\n", "\n\n", "\n- ", "\n  - ", "\n7. ", "\n> ", "\n# "),
        *(" | ", "\n\n| a | b |\n|---|---|\n", "[", "](https://a.example/)", "](", ")", "![", "\\"),
        *("<at id=all>", "<", ">", " https://a.example/x ", "😀" * 300, "*" * 2500, '"', " ", " "),
    ]
    words = [f"w{number}x" for number in range(chance.choice([20, 200, 1000]))]
    weights = [chance.random() ** 4 / len(mark) ** 0.5 for mark in marks]
    parts = markdown("".join(word + chance.choices(marks, weights)[0] for word in words))
    readings = read(parts, BUTTONS)
    assert not any(reading.pings for reading in readings)
    for shown in (
        "".join(
            reading.text + " ".join(re.findall('href=".*?"', reading.html)) for reading in readings
        ),
        "".join(reading.text for reading in read(part.unformatted() for part in parts)),
    ):
        assert set(re.findall(r"w\d+x", shown)) == set(words)
