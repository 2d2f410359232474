name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
          # The upgrade test builds the first release.
          fetch-depth: 0
      - name: Install Rust and promtool
        run: |
          rustup toolchain install 1.95 --profile minimal --component clippy,rustfmt
          rustup default 1.95
          sudo apt-get update
          sudo apt-get install --yes --no-install-recommends promtool
      - run: .ci/run

  image:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: docker build --tag drover .
      - name: Start it as the image's user, and as one of OpenShift's
        run: |
          for command in drover machine-controller-manager termination-handler; do
            for user in "" 1000650000:0; do
              docker run --rm --read-only --network none --user "$user" --entrypoint "/$command" drover --help
            done
          done
