"""The benchmark's figures mean something only if its stores are sound and its work is real."""

import random
from contextlib import closing
from functools import partial

import apsw
import pytest

from bench import load, workload
from bench.run import Bench

pytestmark = pytest.mark.sqlite_only
SIZE = 1000


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    return Bench(tmp_path_factory.mktemp("bench"), seed=1, quick=True)


@pytest.fixture(scope="module")
def server(bench):
    with bench.server(SIZE) as started:
        yield started


def test_a_seeded_store_has_its_size_and_every_row_belongs_to_a_conversation(bench):
    path = bench.directory / "built" / "handoff.db"
    bench.population.build(path, SIZE)

    with closing(apsw.Connection(str(path))) as store:

        def count(source):
            return store.execute(f"SELECT count(*) FROM {source}").get

        assert count("conversations WHERE kind = 'chatwoot'") == SIZE
        for table in ("terms", "messages", "intents", "handbacks", "history", "alerts"):
            assert count(table) > SIZE / 5
            assert count(f"{table} WHERE conversation NOT IN (SELECT name FROM conversations)") == 0
        own_handbacks = count(
            "conversations c JOIN handbacks h ON h.id = c.handback_id "
            "JOIN conversations o ON o.name = h.conversation AND o.customer = c.customer"
        )
        assert own_handbacks == count("conversations WHERE handback_id") > 0
        counted = store.execute("SELECT value FROM counters WHERE name = 'mode:human'").get
        assert counted == count("conversations WHERE mode = 'human'") > 0


def test_a_copied_customer_is_found_by_the_end_of_their_number_and_linked_to_it(bench, server):
    for customer in bench.population.sample(random.Random(2), SIZE, 5):
        found = server.get("/v1/conversations", q=customer.phone[-8:])["items"]
        assert customer.conversation in [item["conversation"] for item in found]
        server.post("/v1/lock", conversation=customer.phone)
        assert server.post("/v1/check", conversation=customer.conversation)["mode"] == "human"
        server.post("/v1/release", conversation=customer.phone)


def test_the_timed_writes_do_their_work_round_after_round(bench, server):
    customers = bench.population.sample(bench.rng, SIZE, 4)
    run = partial(load.run, server.port, connections=3)
    for _ in range(2):
        timed = dict(workload.writes(run, customers, bench.rng))
        names = [answer["conversation"] for answer in timed[workload.LOCK].answers]
        assert names == [customer.conversation for customer in customers]


def test_a_refusal_or_a_failure_is_never_counted_as_work(bench, server):
    customers = bench.population.sample(bench.rng, SIZE, 1)
    run = partial(load.run, server.port)
    workload.take_over(run, customers)
    with pytest.raises(AssertionError, match="the work was not done"):
        workload.take_over(run, customers)
    with pytest.raises(AssertionError, match="400"):
        run([load.post("/v1/check", {})], lambda answer: True)
    run(*workload.releases(customers))
