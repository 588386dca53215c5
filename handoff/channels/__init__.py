"""One module per provider: its webhooks become `Event`s, and replies become its calls."""
