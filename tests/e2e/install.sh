#!/bin/sh
# Install what the end-to-end tests need: Chromium, and a real n8n cached outside the checkout.
set -eu
N8N_VERSION=2.41.1
NODE_VERSION=24.24.0
DIR=${XDG_CACHE_HOME:-$HOME/.cache}/handoff/n8n-$N8N_VERSION

# Each of these commands comes in the Debian package of the same name.
needed=chromium
[ -x "$DIR/n8n" ] || needed="$needed npm make g++ python3"
missing=
for name in $needed; do
  command -v "$name" >/dev/null || missing="$missing $name"
done
if [ -n "$missing" ]; then
  [ "$(id -u)" = 0 ] && sudo= || sudo=sudo
  apt="apt-get -qq -o DPkg::Lock::Timeout=300"
  $sudo $apt update
  # shellcheck disable=SC2086
  $sudo env DEBIAN_FRONTEND=noninteractive $apt install -y $missing
fi

[ ! -x "$DIR/n8n" ] || exit 0
mkdir -p "$DIR"
cd "$DIR"

# n8n gets its own Node. This package holds both the binary and its C headers.
NODE_PACKAGE=$(node -p '["node", process.platform, process.arch].join("-")')
cat >package.json <<JSON
{"private": true, "dependencies": {"n8n": "$N8N_VERSION", "$NODE_PACKAGE": "$NODE_VERSION"}}
JSON
# No install scripts: several of them download binaries from outside the registry.
npm install --ignore-scripts --legacy-peer-deps --no-audit --no-fund --loglevel=error

NODE_DIR=$DIR/node_modules/$NODE_PACKAGE
PATH=$NODE_DIR/bin:$PATH
# sqlite3 is the one addon to compile; -O0 builds much sooner.
(cd node_modules/sqlite3 && CFLAGS=-O0 CXXFLAGS=-O0 npm exec --no -c \
  "node-gyp rebuild --nodedir='$NODE_DIR' -j max" >"$DIR/sqlite3-build.log" 2>&1) ||
  { tail -30 sqlite3-build.log; exit 1; }
node -e 'require("sqlite3"); new (require("isolated-vm").Isolate)().dispose()'

# The launcher comes last, because it marks the install as complete.
cat >n8n <<SH
#!/bin/sh
export PATH="$NODE_DIR/bin:\$PATH"
exec node "$DIR/node_modules/n8n/bin/n8n" "\$@"
SH
chmod +x n8n
./n8n --version
