"""An agent on a joined host gives a structured answer."""


def test_the_schema_in_a_hosts_file_holds_and_its_agent_is_asked_again(hub, join, model):
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}}
    join({"id": "typed", "outputSchema": schema}).start()
    run = hub.run("typed", '[[say Seven.]] [[again]] [[say {"n": 7} ]]')
    assert (run["output"], run["numTurns"]) == ({"n": 7}, 2)
    assert model.requests()[-1]["has_schema"]
