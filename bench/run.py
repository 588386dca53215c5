"""What every section is given."""

import random
from functools import cached_property

from bench.population import Population
from tests.support.server import Server


class Bench:
    def __init__(self, directory, seed, quick):
        self.directory, self.seed, self.quick = directory, seed, quick
        self.rng = random.Random(seed)

    def choose(self, full, quick):
        return quick if self.quick else full

    @cached_property
    def population(self):
        return Population(self.directory / "pattern", self.seed)

    def server(self, size, cluster=None, **settings):
        """Not yet started. It has default settings, and a store of `size` conversations."""
        server = Server(self.directory / f"handoff-{size}", **settings)
        self.population.build(server.database, size)
        if cluster:
            server.settings["DATABASE_URL"] = cluster.database()
            copied = server.cli("copy")
            assert copied.returncode == 0, copied.stderr
        return server
