import re
from contextlib import closing

from support.manual.screen import compare
from support.model import call
from support.slack import Slack

CODE = re.compile(r"\b[A-Z\d]{4}-[A-Z\d]{4}\b")
TURN = re.compile(r"^(You|You press|Alice|Roost): ", re.MULTILINE)


class Chat:
    """Plays the page's conversations. A mention of the bot moves everyone to a channel's thread."""

    def __init__(self, slack, reader):
        self.slack, self.reader, self.seen = slack, reader, set()
        self.people = {"You": slack.person(), "Alice": slack.person()}

    def play(self, block):
        _, *parts = TURN.split(block.text)
        for who, text in zip(parts[::2], map(str.strip, parts[1::2]), strict=True):
            if who == "Roost":
                self._read(text)
            elif who == "You press":
                self.people["You"].press(self.message, text)
            elif text.startswith("@roost "):
                self._mention(who, text.removeprefix("@roost "))
            else:
                self.speaker = self.people[who]
                self.speaker.say(text)

    def _mention(self, who, text):
        group = self.slack.new_group()
        thread = self.people[who].within(group).say(text, mention=True).thread
        self.people = {name: one.within(group, thread) for name, one in self.people.items()}
        self.speaker = self.people[who]

    def _read(self, shown):
        """Compares the bot's next message. One that is edited afterwards is not read again."""
        self.message = self.speaker.sees("")
        while self.message["id"] in self.seen:
            self.message = self.speaker.sees("")
        self.seen.add(self.message["id"])
        real = " ".join([self.message["text"], *(f"[{one}]" for one in self.message["buttons"])])
        self.reader.replace |= zip(CODE.findall(shown), CODE.findall(real), strict=False)
        assert compare(self.reader.replaced(shown), real) is not None, real


def test_an_assistant_answers_a_team_and_asks_before_it_edits(reader, tmp_path):
    slack = reader.enter_context(closing(Slack()))
    reader.env |= slack.stand_at_slack_com(tmp_path)
    reader.hidden_answers["(xapp-…):"] = slack.settings["appToken"]
    reader.hidden_answers["(xoxb-…):"] = slack.settings["botToken"]
    read = call("Read", file_path="deploys.md")
    change = {"old_string": " and Thursdays", "new_string": ", Thursdays and Fridays"}
    edit = call("Edit", file_path="deploys.md", **change)
    reader.replies |= {
        "When do we": f"{read}[[say We deploy on Tuesdays and Thursdays.]]",
        "Can I deploy": f"{read}[[say No. The handbook allows only Tuesdays and Thursdays.]]",
        "update the handbook": f"{edit}[[say The handbook now includes Fridays.]]",
    }
    reader.handlers["text"] = Chat(slack, reader).play
    reader.follow()
    assert slack.violations() == []
