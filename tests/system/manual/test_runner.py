"""No page is left out, and a page that is wrong fails."""

from pathlib import Path

import pytest

from support.manual.page import blocks, name_of_test, pages
from support.manual.reader import Reader

PAGE = """\
Save this as `notes.txt`:

```text
one
```

Add this to the end of `notes.txt`:

```text
two
```

```console
$ cat notes.txt
one
two
$ echo "Made 0123abcd at 10:42:07 on 127.0.0.1:41234, with more words" | tee made
Made 3f2a9c1e at 09:00:00 on 127.0.0.1:3000, …
$ grep -c 3f2a9c1e \\
    made
1
$ read -p "Sure? " answer && echo "You said $answer"
Sure? y
You said y
[laptop]$ ls
```
"""


@pytest.mark.parametrize("page", pages(), ids=lambda page: page.name)
def test_a_page_with_code_has_a_test_that_follows_it(page):
    if blocks(page.read_text()):
        assert "reader.follow()" in Path(__file__).with_name(name_of_test(page)).read_text()


def test_a_reader_writes_files_answers_questions_and_uses_the_ids_that_were_printed(tmp_path):
    with Reader(PAGE, tmp_path) as reader:
        reader.answers["Sure?"] = "y"
        reader.follow()
    assert reader.replace == {"3f2a9c1e": "0123abcd"}


@pytest.mark.parametrize(
    "page",
    [
        "```console\n$ echo one\ntwo\n```",
        "```console\n$ echo one two\none\n```",
        "```console\n$ echo 0123abcd\n3f2a9c1e\n$ echo 4567abcd\n3f2a9c1e\n```",
        "```sh\nfalse | cat\ntrue\n```",
        "```python\nraise SystemExit(1)\n```",
        "```yaml\nagents: []\n```",
        "    an indented block",
    ],
)
def test_a_block_that_is_wrong_or_that_nothing_runs_fails(page, tmp_path):
    with Reader(page, tmp_path) as reader, pytest.raises(AssertionError):
        reader.follow()
