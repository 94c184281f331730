"""Holds what every chat service shares. A service's own folder has only its `Channel`.

To add a service:

1. Make a folder in features/ with the service's name. It has the settings, a `ChannelKind` as
   `KIND` in kind.py, and a `Channel` (see channel.py), which holds only the transport, the markup
   and the limits.
2. Add a field of that name to `Channels`, in core/settings/channels.py.
3. Write a `StandIn` for the service (tests/support/channels.py), and add it to `SERVICES` in
   tests/support/channels_all.py. The suite that all services share then runs against it.

No service's streamed messages are used, since Slack's end after five minutes and Feishu's after
ten. A status message is edited instead. The answer comes as new messages, which notify the person.
"""
