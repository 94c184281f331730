from support.agents import KEY
from support.model import call


def test_an_agent_answers_works_in_its_folder_and_is_served(reader):
    reader.go_offline()  # There, no other program has the port that `roost doctor` checks.
    del reader.env["ANTHROPIC_API_KEY"]
    reader.replace["sk-ant-your-key"] = KEY
    read = call("Read", file_path="todo.txt")
    edit = call("Edit", file_path="todo.txt", old_string="milk\n", new_string="milk\nBuy eggs\n")
    reader.replies["Add eggs"] = f"{read}{edit}[[say Eggs are on your list.]]"
    reader.replies["Hello"] = "[[say Hello! What can I do for you?]]"
    reader.answers["Allow?"] = "y"
    reader.follow()
    assert (reader.home / "agents/notes/todo.txt").read_text() == "Buy milk\nBuy eggs\n"
