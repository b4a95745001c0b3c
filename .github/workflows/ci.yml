name: CI
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
jobs:
  checks:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - name: Make room for several builds of torch
        run: sudo rm -rf /usr/share/dotnet /usr/local/lib/android /opt/ghc
      - run: .ci/run
