"""The node's key and the owner's token."""
