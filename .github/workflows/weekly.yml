name: Weekly

on:
  schedule:
    - cron: "17 3 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  # One job for each, since a runner's disk holds only one stack.
  frameworks:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { stack: oldest, python: "3.11" }
          - { stack: middle, python: "3.11" }
          # We lean on the frameworks' private names, which any release may change.
          - { stack: newest, python: "3.14" }
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: make test-versions STACKS=${{ matrix.stack }} PYTHONS=

  pythons:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          # The last becomes python3.
          python-version: |
            3.14t
            3.15
            3.14
            3.13
            3.12
            3.11
      - run: make test-versions STACKS=

  fuzz:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: make fuzz
      - if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: fuzz
          path: build/fuzz*
