import pytest

from support.system import need


@pytest.mark.programs("jq")
def test_a_program_calls_an_agent_in_each_way(reader):
    need("jq")
    reader.replies |= {
        "checkout page": "[[say This is urgent, because nobody can pay.]]",
        "Who should": "[[say The team that owns the checkout page should fix it.]]",
        "logo": "[[say This can wait, because the shop still works.]]",
        "charged twice": '[[say {"severity": "high", "reason": "A customer has lost money."}]]',
        "Search finds": "[[say This is urgent, because customers cannot find products.]]",
    }
    reader.follow()
