name: Nightly

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test-all:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: |
            3.12
            3.11
      - uses: mamba-org/setup-micromamba@v2
      - name: Let the unprivileged test user make user namespaces
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - name: Run every test, the slow ones too
        run: |
          sudo git config --system --add safe.directory "*"
          sudo env "PATH=$PATH" make test-all
