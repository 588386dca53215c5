#!/bin/sh
# Install what the benchmark compares Handoff with. It starts its own copy of each, on loopback.
set -eu
cd "$(dirname "$0")/.."

missing=
for package in redis-server webdis etcd-server postgresql; do
  dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' ||
    missing="$missing $package"
done
if [ -n "$missing" ]; then
  [ "$(id -u)" = 0 ] && sudo= || sudo=sudo
  $sudo apt-get -o DPkg::Lock::Timeout=300 update -qq
  # shellcheck disable=SC2086
  $sudo env DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=300 \
    install -y -qq --no-install-recommends $missing
fi

.venv/bin/pip install -q -r bench/requirements.txt
tests/e2e/install.sh
