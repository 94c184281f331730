"""Holds the slash commands, which chats, the page and the terminal share."""
