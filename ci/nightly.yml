# Copy to .github/workflows/nightly.yml, in a repository with a buildkit.toml at its top.
name: Nightly HIP builds

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency: nightly-hip-builds

jobs:
  sync:
    # This runner has no GPU, so its verdicts are not-run-on-gpu. For gpu-validated, use a
    # self-hosted one beside the card, and drop the cache steps: its home is kept anyway.
    runs-on: ubuntu-24.04
    timeout-minutes: 350
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false

      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"

      - name: Install buildkit
        env:
          # A repository variable: what to give pip, such as git+https://HOST/buildkit@TAG.
          REQUIREMENT: ${{ vars.BUILDKIT_REQUIREMENT }}
        run: |
          pip install "${REQUIREMENT:?Set the repository variable BUILDKIT_REQUIREMENT}"
          echo "BUILDKIT_HOME=$RUNNER_TEMP/buildkit" >> "$GITHUB_ENV"

      - uses: actions/cache/restore@v4
        with:
          path: |
            ${{ runner.temp }}/buildkit/store
            ${{ runner.temp }}/buildkit/builds
            ${{ runner.temp }}/buildkit/ccache
          key: buildkit-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: buildkit-

      - name: Build the matrix
        shell: bash # for pipefail
        run: buildkit sync --index "$RUNNER_TEMP/index" | tee "$RUNNER_TEMP/table.txt"

      - name: Show the table, and drop old builds
        if: ${{ !cancelled() }}
        run: |
          sed 's/^/    /' "$RUNNER_TEMP/table.txt" >> "$GITHUB_STEP_SUMMARY"
          buildkit cache gc --older-than 2

      # One build's failure must not cost the others.
      - uses: actions/cache/save@v4
        if: ${{ !cancelled() }}
        with:
          path: |
            ${{ runner.temp }}/buildkit/store
            ${{ runner.temp }}/buildkit/builds
            ${{ runner.temp }}/buildkit/ccache
          key: buildkit-${{ github.run_id }}-${{ github.run_attempt }}

      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: index
          path: ${{ runner.temp }}/index
          compression-level: 0
          retention-days: 7
