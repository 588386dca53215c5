#!/bin/sh
# Runs the tests of `make test` again, on a throwaway PostgreSQL. Arguments go to pytest.
set -eu
cd "$(dirname "$0")/../.."

if ! ls /usr/lib/postgresql/*/bin/initdb /usr/sbin/pgbouncer >/dev/null 2>&1; then
    apt="apt-get -qq -o DPkg::Lock::Timeout=300"
    [ "$(id -u)" = 0 ] || apt="sudo $apt"
    $apt update
    DEBIAN_FRONTEND=noninteractive $apt install -y --no-install-recommends postgresql pgbouncer procps
fi

exec .venv/bin/python -m tests.support.postgres .venv/bin/pytest -q -m "not sqlite_only" "$@"
