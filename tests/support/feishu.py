"""A stand-in for Feishu, in a thread of the test's process. This is the people's side of it."""

import json

from support.channels import Sent
from support.channels_threaded import ThreadedStandIn, in_loop
from support.feishu_api import APP_ID, APP_SECRET, BOT, Tenant
from support.feishu_cards import Refusal

BOT_MENTION = {"key": "@_user_1", "id": {"open_id": BOT}, "name": "Roost"}


class Feishu(ThreadedStandIn):
    name = "feishu"
    secrets = [APP_SECRET]

    def __init__(self):
        self.tenant = Tenant()
        self.connections = self.tenant.connections
        self.tenant.url, self.tenant.elsewhere = self.start(self.tenant.app())
        self.settings = {"appId": APP_ID, "appSecret": APP_SECRET, "apiUrl": self.tenant.url}
        self.wrong_settings = self.settings | {"appSecret": "aSecretThatHasBeenReset000000000"}

    @in_loop
    def new_person(self):
        self.tenant.people.add(person := f"ou_{next(self.tenant.numbers):032}")
        return person

    @in_loop
    def new_group(self):
        self.tenant.groups.add(group := f"oc_{next(self.tenant.numbers):032}")
        return group

    @in_loop
    def say(self, person, place, text, mention=False, files=None, reply_to=None):
        kind, content = "text", {"text": f"@_user_1 {text}" if mention else text}
        if files:
            kind, content = self._with_files(text, mention, files)
        mentions = [BOT_MENTION] if mention else []
        return self._post(person, place, kind, content, mentions, reply_to and reply_to["id"])

    def say_unreadable(self, person, place):
        return self.post(person, place, "audio", {"file_key": "file_v3_0", "duration": 2000})

    @in_loop
    def post(self, person, place, kind, content, mentions=(), quoted=None):
        """Sends a message of any type. Someone whose id starts with cli_ is another bot."""
        return self._post(person, place, kind, content, mentions, quoted)

    @in_loop
    def press(self, person, chat, message, label):
        context = {"open_message_id": message["id"], "open_chat_id": self.tenant.chat_id(chat)}
        action = {"tag": "button", "value": message["buttons"][label]}
        event = {"operator": {"open_id": person}, "action": action, "context": context}
        is_heard = "card.action.trigger" in self.tenant.callbacks
        return self._send(message["thread"], "card.action.trigger", event, is_heard)

    @in_loop
    def repeat(self, sent):
        self.connections.deliver(sent.delivery)

    @in_loop
    def shown(self, chat):
        messages = (one for one in self.tenant.messages.values() if one["chat"] == chat)
        return [self._seen(m) for m in messages if m["sender"] == BOT and not m.get("deleted")]

    @in_loop
    def unacknowledged(self):
        return len(self.connections.waiting) + len(self.connections.unacknowledged)

    def rate_limit(self, chat, holding):
        self.refuse(chat, holding, Refusal(230020, "This operation triggers the frequency limit."))

    @in_loop
    def refuse(self, chat, holding, refusal):
        """Refuses the next new message there that holds this text."""
        self.tenant.faults.append((chat, holding, refusal))

    @in_loop
    def break_chat(self, chat):
        self.tenant.broken.add(chat)

    @in_loop
    def mend(self):
        self.tenant.broken.clear()

    @in_loop
    def refusals(self, chat):
        return list(self.tenant.refused[chat])

    @in_loop
    def go_deaf(self):
        self.connections.deaf.update(self.connections.open)

    @in_loop
    def send_bytes(self, data):
        """Sends this on each connection, or closes each for None."""
        for outgoing in self.connections.open:
            outgoing.put_nowait(data)

    @in_loop
    def violations(self):
        return list(self.tenant.violations)

    def _with_files(self, text, mention, files):
        """Makes a message of one file alone, or else rich text, as Feishu's own client does."""
        add, pictures, attached = self.tenant.add_file, [], []
        for name, data in files.items():
            if name.endswith(".png"):
                pictures.append({"image_key": add("image", name, data)})
            else:
                attached.append({"file_key": add("file", name, data), "file_name": name})
        if len(files) == 1 and not (text or mention):
            return ("image", pictures[0]) if pictures else ("file", attached[0])
        words = [{"tag": "at", "user_id": "@_user_1"}] * mention + [{"tag": "text", "text": text}]
        rows = [words, *([{"tag": "img"} | picture] for picture in pictures)]
        return "post", {"title": "", "content": rows, "files": attached}

    def _post(self, person, place, kind, content, mentions, quoted):
        tenant, (chat, thread) = self.tenant, place
        under = tenant.messages.get(quoted or thread)
        message = tenant.add_message(chat, person, kind, content, under, bool(thread), mentions)
        is_group = chat in tenant.groups
        fields = {"chat_type": "group" if is_group else "p2p", "message_type": kind}
        fields |= {"content": json.dumps(content)} | ({"mentions": mentions} if mentions else {})
        sender = {"sender_id": {"open_id": person}}
        sender["sender_type"] = "bot" if person.startswith("cli_") else "user"
        scopes = {"im:message.group_msg"} if is_group else {"im:message.p2p_msg:readonly"}
        if is_group and BOT_MENTION in mentions:
            scopes.add("im:message.group_at_msg:readonly")
        is_heard = "im.message.receive_v1" in tenant.events and scopes & tenant.scopes
        event = {"sender": sender, "message": tenant.ids(message) | fields}
        thread = _thread_of(message) or (message["message_id"] if is_group else "")
        return self._send(thread, "im.message.receive_v1", event, is_heard)

    def _send(self, thread, kind, event, is_heard):
        header = {"event_id": str(next(self.tenant.numbers)), "event_type": kind, "app_id": APP_ID}
        envelope = {"schema": "2.0", "header": header, "event": event}
        if is_heard:
            self.connections.deliver(envelope)
        return Sent(thread, envelope)

    def _seen(self, message):
        seen = {"id": message["message_id"], "thread": _thread_of(message)}
        if reading := message["reading"]:
            return seen | {"text": reading.text, "buttons": reading.buttons, "pings": reading.pings}
        kind, name, data = self.tenant.files[message["content"][f"{message['kind']}_key"]]
        file = {"text": name or "a picture", "file": data, "is_photo": kind == "image"}
        return seen | file | {"buttons": {}, "pings": False}


def _thread_of(message):
    return message.get("root_id", "") if "thread_id" in message else ""
