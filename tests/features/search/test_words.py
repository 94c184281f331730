"""Folding, splitting and excerpts, on any text."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from roost.features.search.excerpts import Excerpts
from roost.features.search.words import MAX_INDEXED_BYTES, matches, terms_of, words_of


@pytest.mark.parametrize(
    ("text", "query", "marked"),
    [
        ("At the CAFÉ Zürich", "zurich cafe", ["CAFÉ", "Zürich"]),
        ("a cafe\u0301 here", "CAFÉ", ["café"]),
        ("Große Straße, Łódź", "lodz STRASSE", ["Straße", "Łódź"]),
        ("🙂 İstanbul ΟΔΌΣ", "οδος istanbul", ["İstanbul", "ΟΔΌΣ"]),
        ("Roost™ ﬁle soft\u00adware", "roost file software", ["Roost", "ﬁle", "soft\u00adware"]),
        ("请把数据库迁移到PostgreSQL上", "迁移 postgres", ["迁移", "PostgreSQL"]),
        ("请把数据库迁移", "数据库", ["数据库"]),
        ("我的猫很好", "猫", ["猫"]),
        ("東京タワーがすき", "ﾀﾜｰ", ["タワー"]),
        ("서울에서 만나요", "서울", ["서울"]),
        ("ฉันชอบกาแฟมาก", "กาแฟ", ["กาแฟ"]),
        ("see user_id in api.py", "USER_ID", ["user", "id"]),
        ("undeployed, then deployment", "deploy", ["deployment"]),
    ],
)
def test_a_query_matches_and_its_words_are_marked(text, query, marked):
    terms = terms_of(query)
    assert matches(terms, text)
    excerpt, spans = Excerpts(terms).cut("Some words before. " * 20 + text)
    assert [excerpt[start:end] for start, end in spans] == marked


@pytest.mark.parametrize(
    ("text", "query"),
    [("redeploy", "deploy"), ("deployment now", "deploy now"), ("abc", "ab"), ("数和据", "数据")],
)
def test_only_the_last_word_may_be_a_start(text, query):
    assert not matches(terms_of(query), text)


@given(st.text(max_size=80))
def test_any_text_finds_itself_and_gives_no_word_that_is_syntax(text):
    terms = terms_of(text)
    assert matches(terms, text)
    assert not any(c.isascii() and not c.isalnum() for term in terms for c in term.word)
    excerpt, spans = Excerpts(terms).cut(text)
    assert all(0 <= start < end <= len(excerpt) for start, end in spans)


def test_the_words_of_a_huge_text_fit_postgresql():
    words = words_of(["answer", " ".join(f"é{number}" for number in range(100_000))])
    assert words.startswith(" answer e0 ") and len(words.encode()) <= MAX_INDEXED_BYTES + 2
