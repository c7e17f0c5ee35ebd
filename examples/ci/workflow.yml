name: Data

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read
  pull-requests: write

# One run at a time for each branch, so that an older commit is not published over a newer one.
concurrency: data-${{ github.ref }}

jobs:
  data:
    runs-on: ubuntu-latest
    env:
      SHARDCTL_SOURCE: ${{ vars.SHARDCTL_SOURCE }}
      PUBLISHED: ${{ vars.PUBLISHED }}
      AWS_ACCESS_KEY_ID: ${{ secrets.AWS_ACCESS_KEY_ID }}
      AWS_SECRET_ACCESS_KEY: ${{ secrets.AWS_SECRET_ACCESS_KEY }}
    steps:
      - uses: actions/checkout@v4

      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"

      - name: Install
        run: pip install "$SHARDCTL_SOURCE"

      - name: Convert
        run: |
          mkdir summary
          shardctl convert data/train -o train --strict

      - name: Compare with the published version
        # There is none before the first run on main.
        continue-on-error: true
        run: shardctl diff "$PUBLISHED" train --markdown summary/changes.md

      - name: Gate
        run: ci/gate.sh train data/test ci/schema.json summary

      - name: Summarize
        if: ${{ !cancelled() }}
        run: cat summary/*.md | tee summary.md >> "$GITHUB_STEP_SUMMARY"

      - name: Comment
        if: ${{ !cancelled() && github.event_name == 'pull_request' }}
        # A pull request from a fork may not comment.
        continue-on-error: true
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.number }}
        run: gh pr comment "$NUMBER" --body-file summary.md --edit-last --create-if-none

      - name: Publish
        if: ${{ github.event_name == 'push' }}
        run: shardctl upload train "$PUBLISHED" --overwrite
