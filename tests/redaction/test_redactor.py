"""What is redacted, in whole text and in pieces."""

import itertools
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from roost.core.messages import clip
from roost.redaction.redactor import MASK, Redactor
from roost.redaction.stream import TextRedactor

SECRET = "plum-tree-7c1f09e2b6"
BODY = "Zq7Kx2Vw9Tb4Nm6Lp1Rd8Hs3Jf5Gc0Ya" * 2
KEY_LINES = [BODY, BODY[::-1], BODY[5:41] + "=="]
KEY = "\n".join(["-----BEGIN RSA PRIVATE KEY-----", *KEY_LINES, "-----END RSA PRIVATE KEY-----"])
TOKENS = [
    *(("roost_", BODY[:43]), ("roost-", "0a" * 24), ("sk-ant-", f"api03-{BODY}_-AA")),
    *(("sk-proj-", BODY), ("sk-", BODY[:48]), ("AIza", BODY[:35]), ("xai-", BODY)),
    *(("ghp_", BODY[:36]), ("ghs_", f"123_{BODY}.{BODY * 6}.x-y"), ("github_pat_", f"1_{BODY}")),
    *(("AKIA", BODY[:16].upper()), ("xoxb-", f"12-34-{BODY[:24]}"), ("hf_", BODY[:34])),
]


def streamed(redactor, pieces):
    stream = TextRedactor(redactor)
    return [shown for piece in pieces for shown in stream.feed(piece)] + stream.finish()


@pytest.mark.parametrize(("prefix", "body"), TOKENS)
def test_a_well_known_token_keeps_only_its_prefix(prefix, body):
    text, shown = f"Use {prefix}{body}. Now", f"Use {prefix}{MASK}. Now"
    assert Redactor().text(text) == shown
    assert "".join(streamed(Redactor(), text)) == shown


@pytest.mark.parametrize(
    "text", [KEY, json.dumps(KEY), "\n".join(f"{n}\t{x}" for n, x in enumerate(KEY.split("\n")))]
)
def test_a_private_key_goes_however_its_lines_are_dressed(text):
    for shown in (Redactor().text(text), "".join(streamed(Redactor(), text))):
        assert "END RSA" in shown
        assert not [line for line in KEY_LINES if line[:8] in shown]


def test_the_last_line_of_a_key_goes_and_the_code_after_it_stays():
    text = f'"-----BEGIN PRIVATE KEY-----" +\n"{BODY}\\r\\n" +\n"{BODY[:24].lower()}";\n'
    text += "await removeAllTheCustomersNow()"
    shown = Redactor().text(text)
    assert shown.count(MASK) == 2 and shown.endswith(f'{MASK}";\nawait removeAllTheCustomersNow()')


def test_a_key_block_cannot_hide_a_command_and_ordinary_words_stay():
    for text in (
        "-----BEGIN PRIVATE KEY-----\nrm notes.txt\n-----END PRIVATE KEY-----",
        "echo -----BEGIN PRIVATE KEY-----; rm -r /home/ann/projects/shop/src/main/java/Cart2",
        'if line == "-----BEGIN PRIVATE KEY-----":\n    removeAllTheCustomersNow()',
        f"+-----BEGIN PRIVATE KEY-----\ndiff --git a/b b/b\n+run('{BODY}')",
        "flask-admin-list-of-all-the-orders .sk-toggleable__label-arrow #sk-container-id-1-heading",
        "highs_solver.options.time_limit linuxapp-settings-v2 iVBORw0AKIAAAAAAAAAAAAAAAAAAg",
        "the task-scheduler-for-all-of-the-jobs, roost_home, ASIA and a plum",
    ):
        assert Redactor([SECRET]).text(text) == text


def test_nested_values_keys_numbers_and_escaped_forms_are_covered():
    odd = 'pass "word"/\\ é'
    redactor = Redactor([SECRET, f"{SECRET}-more", odd, "4815162342"])
    value = {SECRET: [{"a": f"{SECRET}-mo"}], f"{SECRET}-more": 4815162342, "b": json.dumps(odd)}
    assert redactor.json(value) == {
        f"plum{MASK}": [{"a": f"plum{MASK}-mo"}],
        f"plum{MASK} (1)": f"4815{MASK}",
        "b": f'"pass{MASK}"',
    }


@pytest.mark.parametrize("shift", range(1, len(SECRET)))
def test_a_secret_that_a_cut_went_through_leaves_no_part(shift):
    redactor, pad = Redactor([SECRET]), "." * (49 - shift)
    shown = redactor.clipped(clip(f"{pad} {SECRET}{' ' * 99}{SECRET} {pad}", 100))
    assert "characters left out" in shown
    assert set(shown.replace(MASK, "").partition("[")[0]) <= set(". \nplum")
    assert set(shown.partition("]")[2]) <= set(". \n")
    tail = SECRET[min(shift, len(SECRET) - 8) :]
    assert redactor.error(f"It said: {tail} is wrong") == f"It said: {MASK} is wrong"


@st.composite
def cut_up(draw, fragments):
    text = "".join(draw(st.lists(st.sampled_from(fragments), max_size=25)))
    cuts = sorted(draw(st.lists(st.integers(0, len(text)), max_size=60)))
    return [text[a:b] for a, b in itertools.pairwise([0, *cuts, len(text)])]


OVERLAPPING = [SECRET, f"{SECRET}-more", "09e2b6-and-so-on", "abababababab", "x" * 700]
FRAGMENTS = [*OVERLAPPING, *map("".join, TOKENS), KEY, *" \n.-a", "plum", "ab", "sk-", "-and-so-on"]


@pytest.mark.slow
@settings(max_examples=400)
@given(cut_up(FRAGMENTS))
def test_wherever_a_text_is_cut_it_is_redacted_as_if_whole(pieces):
    redactor = Redactor(OVERLAPPING)
    shown = streamed(redactor, pieces)
    assert len(shown) == len(pieces)
    assert "".join(shown) == redactor.text("".join(pieces))
    assert not [secret for secret in OVERLAPPING if secret[4:] in "".join(shown)]


@given(cut_up(["plum", "-tree", " ", "sk-1 ", "ghp_ ", "word ", "-----"]))
def test_ordinary_text_keeps_its_pieces(pieces):
    assert streamed(Redactor([SECRET]), pieces) == pieces


def test_what_is_held_does_not_tell_a_near_guess_from_a_far_one():
    def rhythm(guess):
        stream = TextRedactor(Redactor([SECRET]))
        return [len(stream.feed(letter)) for letter in f"{guess:?<40}"]

    assert len({tuple(rhythm(SECRET[:known])) for known in range(4, len(SECRET))}) == 1
    assert rhythm("plu") == [1] * 40


def test_a_stream_that_breaks_off_inside_a_secret_shows_none_of_it():
    stream = TextRedactor(Redactor([SECRET]))
    assert "".join([*stream.feed(f"a {SECRET[:-1]}"), *stream.finish(True)]) == f"a plum{MASK}"
