"""One Chatwoot bot, built three ways for n8n: unguarded, from Redis nodes, and with Handoff.

Each takes the node that stands for the model, which gets `text` and gives `output`.
"""

import itertools
from contextlib import ExitStack, contextmanager

from bench import peers
from tests.support.n8n import N8n, load
from tests.support.server import KEY

EVENT = "$('Chatwoot').first().json.body"
HERE = "$json.body"  # the same, and cheaper, where the webhook's item is still the input


@contextmanager
def publishing(directory, chatwoot):
    """Yields a function that publishes a workflow in a real n8n, and the port of its Redis."""
    with ExitStack() as stack:
        redis_port = stack.enter_context(peers.redis(directory))
        n8n = stack.enter_context(N8n(directory / "n8n"))
        credentials = {
            "Handoff": {"token": KEY},
            "Chatwoot": {"name": "Api-Access-Token", "value": chatwoot.BOT_TOKEN},
            "Redis": {"host": "127.0.0.1", "port": redis_port},
        }
        yield lambda workflow: n8n.publish(workflow, credentials), redis_port


def instant_model(text):
    field = {"id": "output", "name": "output", "type": "string", "value": f"=Reply to: {text}"}
    return _node("Model", "set", 3.4, assignments={"assignments": [field]}, options={})


def model_at(url):
    return lambda text: _post("Model", url, {"text": f"={text}"})


def unguarded(model, chatwoot_url):
    reply = _send(chatwoot_url, "$json.output")
    return _chain([_webhook(), model(_filled(f"{HERE}.content")), reply])


def with_handoff(model, handoff_url, wait):
    """The kit's own workflow, with another model and another wait."""
    kit = load("chatwoot-bot", {"http://handoff:8080": handoff_url})
    nodes = {node["name"]: node for node in kit["nodes"]}
    for option in nodes["Ask Handoff"]["parameters"]["queryParameters"]["parameters"]:
        if option["name"] == "wait":
            option["value"] = str(wait)
    text = nodes["AI Agent"]["parameters"]["text"].removeprefix("=")
    return _chain([nodes["Chatwoot"], nodes["Ask Handoff"], model(text), nodes["Send"]])


def recipe(model, chatwoot_url, wait, second_check=True):
    """A Redis node runs one command, so each step needs its own.

    The rest is as lean as it goes: one filter serves the lock and the duplicates, keys have a
    stated type, which saves a command, and there are no Code or Set nodes. The buffer cannot be
    cleared after the send, off the clock, as that would lose what the customer wrote meanwhile.
    """
    entry = f"JSON.stringify([{EVENT}.id, {EVENT}.content])"
    joined = "$json.buffer.map(entry => JSON.parse(entry)[1]).join('\\n')"
    gather = [
        _webhook(),
        _sort(),
        _read("Lock", "human_mode", HERE),
        _redis("Count", "incr", key=f"=seen:{_filled(f'{EVENT}.id')}", expire=True, ttl=3600),
        _filter("Free and new", "!$('Lock').first().json.held && Object.values($json)[0] === 1"),
        _redis("Buffer", "push", list=_key("buffer"), messageData=f"={_filled(entry)}", tail=True),
        _node("Wait", "wait", 1.1, amount=wait, unit="seconds"),
        _read("Burst", "buffer", EVENT, "list", "buffer"),
        _filter("Last of it", f"JSON.parse($json.buffer.at(-1) ?? '[]')[0] === {EVENT}.id"),
        _redis("Clear", "delete", key=_key("buffer")),
        model(_filled(joined)),
    ]
    again = [_read("Lock again", "human_mode", EVENT), _filter("Still free", "!$json.held")]
    output = "$('Model').first().json.output" if second_check else "$json.output"
    workflow = _chain([*gather, *again * second_check, _send(chatwoot_url, output)])
    take = {"key": _key("human_mode", HERE), "value": "true", "keyType": "string"}
    workflow["nodes"].append(_redis("Take over", "set", **take, expire=True, ttl=1800))
    workflow["connections"]["Who wrote"]["main"].append(_to("Take over"))
    return workflow


def _filled(expression):
    return "{{ " + expression + " }}"


def _key(prefix, event=EVENT):
    return f"={prefix}:" + _filled(f"{event}.account.id + ':' + {event}.conversation.id")


def _node(name, kind, version, credentials=None, **parameters):
    node = {"id": name, "name": name, "type": f"n8n-nodes-base.{kind}", "typeVersion": version}
    return node | {"position": [0, 0], "parameters": parameters, "credentials": credentials or {}}


def _webhook():
    return _node("Chatwoot", "webhook", 2.1, httpMethod="POST", path="", options={})


def _sort():
    """Output 0 is a customer's message, 1 an agent's reply, and 2 leads nowhere."""
    which = (
        f"{HERE}.event !== 'message_created' || {HERE}.private ? 2 : "
        f"{HERE}.message_type === 'incoming' ? 0 : {HERE}.sender?.type === 'user' ? 1 : 2"
    )
    output = f"={_filled(which)}"
    return _node("Who wrote", "switch", 3.2, mode="expression", numberOutputs=3, output=output)


def _filter(name, expression):
    true = {"type": "boolean", "operation": "true", "singleValue": True}
    conditions = {
        "options": {"caseSensitive": True, "typeValidation": "strict", "version": 2},
        "combinator": "and",
        "conditions": [{"id": name, "leftValue": f"={_filled(expression)}", "operator": true}],
    }
    return _node(name, "filter", 2.2, conditions=conditions, options={})


def _redis(name, operation, **parameters):
    return _node(name, "redis", 1, {"redis": {"name": "Redis"}}, operation=operation, **parameters)


def _read(name, prefix, event, kind="string", into="held"):
    return _redis(name, "get", key=_key(prefix, event), keyType=kind, propertyName=into, options={})


def _post(name, url, fields, **more):
    body = {"parameters": [{"name": key, "value": value} for key, value in fields.items()]}
    more |= {"method": "POST", "url": url, "sendBody": True, "bodyParameters": body}
    return _node(name, "httpRequest", 4.5, options={}, **more)


def _send(chatwoot_url, output):
    path = _filled(f"{EVENT}.account.id + '/conversations/' + {EVENT}.conversation.id")
    return _post(
        "Send",
        f"={chatwoot_url}/api/v1/accounts/{path}/messages",
        {"content": f"={_filled(output)}"},
        credentials={"httpHeaderAuth": {"name": "Chatwoot"}},
        authentication="genericCredentialType",
        genericAuthType="httpHeaderAuth",
    )


def _to(name):
    return [{"node": name, "type": "main", "index": 0}]


def _chain(nodes):
    connections = {a["name"]: {"main": [_to(b["name"])]} for a, b in itertools.pairwise(nodes)}
    settings = {"executionOrder": "v1"}
    return {"name": "Bench", "nodes": nodes, "connections": connections, "settings": settings}
