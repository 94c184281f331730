"""Holds what the services that show paragraphs and tables share of their markup."""
