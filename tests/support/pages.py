"""Reads the console's pages and sends its forms, with no browser."""

from html.parser import HTMLParser

from tests.support.server import KEY

HERE = "/conversation?name=3:42"
PAGES = [
    "/",
    HERE,
    "/alerts",
    "/setup",
    "/conversations?q=marta",
    *(f"/conversations?show={s}" for s in ("waiting", "expiring", "held", "uncertain", "newest")),
]


class Page(HTMLParser):
    """Its text, whole or by element id, and the fields that each form would send."""

    def __init__(self, html):
        super().__init__()
        self.open, self.texts, self.forms, self.tags = [], {}, {}, []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        self.tags.append((tag, attributes))
        self.handle_data(" " * (tag not in ("b", "bdi")))
        if tag == "form":
            self.fields = self.forms[attributes["id"]] = {}
        if tag == "input" and attributes.get("type") == "hidden":
            self.fields[attributes["name"]] = attributes["value"]
        if tag not in ("input", "img", "meta", "link", "base"):
            self.open.append(attributes.get("id"))

    def handle_endtag(self, tag):
        self.open.pop()

    def handle_data(self, data):
        for id in filter(None, self.open):
            self.texts[id] = self.texts.get(id, "") + data

    def __getitem__(self, id):
        return " ".join(self.texts.get(id, "").split())


class Browser:
    def __init__(self, app, key=KEY):
        self.app = app
        self.headers = {"X-Handoff-Sign-In": sign_in(app, key).json["token"]}

    def get(self, path):
        return self.app.call("GET", path, None, headers=self.headers)

    def page(self, path=HERE):
        response = self.get(path)
        assert response.status_code == 200, response.text
        return Page(response.text)

    def post(self, form, **fields):
        return self.app.call("POST", f"/console/{form}", None, headers=self.headers, data=fields)

    def submit(self, form, page=None, **typed):
        (fields,) = [v for id, v in (page or self.page()).forms.items() if id.startswith(form)]
        return self.post(form, **fields, **typed).json


def sign_in(app, key):
    return app.call("POST", "/console/sign-in", None, data={"key": key})
