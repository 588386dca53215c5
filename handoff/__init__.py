"""Decides whether the bot or a person owns a customer conversation."""
