"""Many slow, greedy or waiting callers at once, none of whom may shut the others out."""

import json
import resource
import threading
from contextlib import ExitStack, contextmanager
from functools import partial

import pytest

from handoff.service import MOST_SENDING
from handoff.waits import MOST_WAITING
from handoff.worker import MOST_CONNECTIONS
from tests.support import webhooks
from tests.support.processes import answer, at_once, connect, exchange, peak_mib, request, workers
from tests.support.server import Server, until

MIB = 1 << 20
MEMORY_CAP = 256  # MiB
CHECK = request("/v1/check", b'{"conversation": "3:42"}')


@pytest.fixture(autouse=True)
def enough_files():
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


@contextmanager
def serving(tmp_path, files=1024, **settings):
    with Server(tmp_path, **settings) as server:
        (worker,) = workers(server)
        resource.prlimit(worker, resource.RLIMIT_NOFILE, (files, files))
        yield server
        assert server.call("POST", "/v1/lock?conversation=9:9", timeout=20).json()["ok"] is True
        assert workers(server) == [worker]
        assert peak_mib(server) < MEMORY_CAP
        assert "ERROR" not in server.log


@contextmanager
def crowd(server, requests):
    with ExitStack() as stack:
        yield [stack.enter_context(connect(server, data)) for data in requests]


def assert_serves(server):
    # Far less than the 75 s after which a silent caller is dropped in any case.
    assert server.call("GET", "/v1/check?conversation=3:42", timeout=20).json()["ok"] is True


@pytest.mark.parametrize(
    "data",
    [
        pytest.param(b"", id="nothing"),
        pytest.param(CHECK[:20], id="half a head"),
        pytest.param(CHECK[:-1], id="half a body"),
        pytest.param(CHECK, id="idle after a request"),
        pytest.param(request("/v1/check", Connection="close"), id="never closes"),
        pytest.param(request("/v1/check", Content_Length=2 * MIB), id="never leaves when refused"),
    ],
)
def test_callers_that_stall_do_not_shut_others_out(tmp_path, data):
    with serving(tmp_path) as server, crowd(server, [data] * 2 * MOST_CONNECTIONS):
        assert_serves(server)


def test_callers_that_stall_do_not_use_up_a_low_limit_on_open_files(tmp_path):
    with serving(tmp_path, files=256) as server, crowd(server, [b""] * 500):
        assert_serves(server)


def test_a_byte_now_and_then_does_not_keep_a_place(tmp_path):
    done = threading.Event()

    def dribble(callers):
        while not done.wait(0.05):
            for caller in callers:
                try:
                    caller.send(b"a")
                except OSError:
                    callers.remove(caller)

    heads = [b"POST /"] * MOST_CONNECTIONS
    with serving(tmp_path) as server, crowd(server, heads) as callers:
        (thread := threading.Thread(target=dribble, args=[callers])).start()
        try:
            assert_serves(server)
        finally:
            done.set()
            thread.join()


def test_a_caller_that_never_reads_its_answers_loses_its_place(tmp_path):
    greedy = b"GET /openapi.json HTTP/1.1\r\nHost: handoff\r\n\r\n" * 1000
    with serving(tmp_path, files=48) as server, crowd(server, [greedy] * 48):
        assert_serves(server)


def test_sends_and_waits_at_their_limits_leave_room_and_are_never_hung_up_on(tmp_path, whatsapp):
    accept = threading.Event()
    whatsapp.on_delivery = lambda _: accept.wait(100)

    def send(number):
        name = f"+1202555{number:04}"
        return request(f"/v1/send?conversation={name[1:]}&epoch=0&intent_id=i&text=Hi")

    def wait(number, message=1):
        query = f"conversation=telegram:{number}&message_id={message}&author=customer&text=Hi"
        return request(f"/v1/events/message?{query}&wait={60 if message == 1 else 0}")

    def recorded():
        return len(server.get("/v1/conversations", limit=500)["items"])

    with (
        serving(tmp_path, SEND_TIMEOUT=120, **whatsapp.settings) as server,
        crowd(server, map(send, range(MOST_SENDING))) as sends,
        crowd(server, map(wait, range(MOST_WAITING))) as waits,
    ):
        until(lambda: len(whatsapp.deliveries) == MOST_SENDING, 30)
        until(lambda: recorded() == MOST_SENDING + MOST_WAITING, 30)
        with crowd(server, [b""] * MOST_CONNECTIONS):
            assert_serves(server)
            assert exchange(server, send(9999))[1]["error"]["code"] == "overloaded"
            assert exchange(server, wait(9999))[1]["bot_may_reply"] is True
        accept.set()
        assert all(answer(caller)[1]["ok"] for caller in sends)
        for number, caller in enumerate(waits):
            exchange(server, wait(number, message=2))
            assert answer(caller)[1]["reason"] == "superseded"


def test_a_burst_that_queues_for_a_sound_store_is_answered_in_full(tmp_path):
    def batch(first):
        phones = [f"+1202555{number:04}" for number in range(first, first + 10)]
        body = webhooks.whatsapp_batch(*[webhooks.whatsapp_echo(phone=each) for each in phones])
        return request("/v1/events/whatsapp", json.dumps(body).encode())

    with serving(tmp_path) as server, crowd(server, map(batch, range(0, 6000, 10))) as callers:
        for caller in callers:
            caller.settimeout(300)
        assert {answer(caller)[0] for caller in callers} == {200}


def video(mib):
    body = webhooks.evolution_message(message={"videoMessage": {}, "base64": "A" * (mib * MIB)})
    return json.dumps(body).encode()


def with_lists(body, field, count):
    """Two bytes of JSON for each list, and eighty of memory."""
    lists = ",".join(["[" * 20 + "]" * 20] * (count // 20))
    return f'{json.dumps(body)[:-1]}, "{field}": [{lists}]}}'.encode()


@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize(
    ("path", "body", "statuses"),
    [
        pytest.param("events/evolution", lambda: video(31), {200, 503}, id="videos"),
        pytest.param("events/evolution", lambda: video(40), {413, 503}, id="too large"),
        *[
            pytest.param(
                path,
                partial(with_lists, body, field, count),
                {200, 400, 413, 503},
                id=f"{count} lists in {field}",
            )
            for path, body, field, count in [
                ("release", {"conversation": "3:42"}, "task_state", 180_000),
                ("release", {"conversation": "3:42"}, "task_state", 500_000),
                ("events/chatwoot", webhooks.customer_message(), "content_attributes", 180_000),
                ("events/evolution", webhooks.evolution_message(), "data", 3_000_000),
            ]
        ],
    ],
)
def test_large_bodies_at_once_stay_under_the_memory_cap(tmp_path, path, body, statuses, chunked):
    data = memoryview(body())

    def post(_):
        pieces = (data[at : at + MIB] for at in range(0, len(data), MIB))
        return server.call("POST", f"/v1/{path}", data=pieces if chunked else data.obj).status_code

    with serving(tmp_path) as server:
        found = set(at_once(post, range(60)))
        assert found <= statuses and found != {503}


def test_uploads_that_stall_do_not_keep_their_memory(tmp_path):
    stalled = request("/v1/events/evolution", video(30))[:-1]
    with serving(tmp_path) as server, crowd(server, [stalled] * 2):
        assert_serves(server)
        until(lambda: server.call("POST", "/v1/events/evolution", data=video(30)).ok, 40)
