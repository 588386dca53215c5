"""HTTP: the API, the webhooks and the console."""
