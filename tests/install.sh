# shellcheck shell=bash
# install_package DEBIAN_NAME HOMEBREW_NAME
install_package() {
  echo "Installing $1" >&2
  if command -v apt-get >/dev/null; then
    local sudo=
    [ "$(id -u)" = 0 ] || sudo=sudo
    $sudo apt-get update -qq
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$1" >/dev/null
  elif command -v brew >/dev/null; then
    brew install "$2"
  else
    echo "The tests need $1. Install it and run them again." >&2
    exit 1
  fi
}

install_node_modules() {
  command -v npm >/dev/null || { echo "The tests need Node.js 26. Install it and run them again." >&2; exit 1; }
  [ tests/node/node_modules/.package-lock.json -nt tests/node/package-lock.json ] || npm ci --engine-strict --loglevel error --prefix tests/node
}

install_python_packages() {
  [ tests/python/.venv/installed -nt tests/python/requirements.txt ] && return
  python3 -c 'import ensurepip' 2>/dev/null || install_package python3-venv python
  python3 -m venv tests/python/.venv
  tests/python/.venv/bin/pip install --quiet --disable-pip-version-check --requirement tests/python/requirements.txt
  touch tests/python/.venv/installed
}

install_test_tools() {
  [ -n "${CHROMIUM:-}" ] || command -v chromium >/dev/null || install_package chromium chromium
  command -v curl >/dev/null || install_package curl curl
  command -v promtool >/dev/null || install_package prometheus prometheus
  PATH=$PATH:/usr/sbin
  command -v nginx >/dev/null || install_package nginx-light nginx
  command -v openssl >/dev/null || install_package openssl openssl
  docker compose version >/dev/null 2>&1 || command -v docker-compose >/dev/null || install_package docker-compose docker-compose
  command -v jq >/dev/null || install_package jq jq
  install_node_modules
  install_python_packages
}
