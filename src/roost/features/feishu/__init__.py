"""Serves Feishu and Lark as a channel."""
