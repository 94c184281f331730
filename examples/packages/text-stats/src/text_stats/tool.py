"""A tool is a plain function: keyword arguments in, a JSON value out."""

import re


def count_words(text):
    return {"words": len(text.split()), "sentences": len(_sentences(text))}


def find_long_sentences(text, max_words=20):
    return {"sentences": [one for one in _sentences(text) if len(one.split()) > max_words]}


def format_report(counts, long):
    words, sentences = counts["words"], counts["sentences"]
    return {"report": f"Words: {words}. Sentences: {sentences}, {len(long['sentences'])} too long."}


def _sentences(text):
    return [one for one in re.split(r"(?<=[.!?])\s+", text.strip()) if one]
