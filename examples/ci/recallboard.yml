# Copy to .github/workflows/. It expects Recallboard in requirements.txt, your data in eval/, and a
# baseline from `recallboard gate RUN --save-baseline eval-baseline.json`.
name: Memory gate

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  gate:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
          cache: pip
      - run: pip install -r requirements.txt
      - name: Run the benchmark
        env:
          BRANCH: ${{ github.head_ref || github.ref_name }}
        run: >-
          recallboard run custom --data eval --memory my_memory.py:MyMemory --reader none
          --name my-memory --tag "branch=$BRANCH"
      - name: Check it against the baseline
        run: >-
          recallboard gate my-memory --baseline eval-baseline.json
          --junit gate.xml --markdown "$GITHUB_STEP_SUMMARY"
      # The summary and gate.xml quote the cases that got worse. The run itself is not uploaded.
      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() }}
        with:
          name: recallboard
          path: gate.xml
