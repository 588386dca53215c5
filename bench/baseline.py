"""An empty Flask route, and a Redis lock behind Flask, on Handoff's own gunicorn settings.

`python -m bench.baseline REDIS_PORT`
"""

import sys

import redis
from flask import Flask, Response, request

from handoff import server, settings


def create_app(redis_port):
    app = Flask(__name__)
    locks = redis.Redis("127.0.0.1", redis_port)

    @app.get("/healthz")
    @app.get("/empty")
    def empty():
        return Response(b"{}", content_type="application/json")

    @app.post("/redis")
    def check():
        return {"bot_may_reply": locks.get(f"human_mode:{request.json['conversation']}") is None}

    return app


class Baseline(server.Server):
    def load(self):
        return create_app(int(sys.argv[1]))


if __name__ == "__main__":
    Baseline(settings.load()).run()
