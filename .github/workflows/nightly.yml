name: Nightly on GPUs

# Never on a pull request: that would run a fork's code on the self-hosted runner.
on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions: {}

concurrency: nightly

jobs:
  run:
    if: ${{ !github.event.repository.fork }}
    runs-on: [self-hosted, linux, gpu]
    timeout-minutes: 720
    permissions:
      contents: read
    outputs:
      page: ${{ steps.page.outcome }}
      attempt: ${{ github.run_attempt }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/cache/restore@v4
        with:
          path: nights
          key: nights-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: nights-
      - run: ./toxw -e gpu -- --nights nights --time-budget 10h
      - name: Write the job summary
        if: ${{ always() && hashFiles('conformance-report/job-summary.md') != '' }}
        run: cat conformance-report/job-summary.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/cache/save@v4
        if: ${{ always() && hashFiles('nights/*') != '' }}
        with:
          path: nights
          key: nights-${{ github.run_id }}-${{ github.run_attempt }}
      - uses: actions/upload-artifact@v4
        if: ${{ always() }}
        with:
          name: report-${{ github.run_attempt }}
          path: conformance-report
      - id: page
        uses: actions/upload-pages-artifact@v3
        if: ${{ always() && hashFiles('conformance-report/index.html') != '' }}
        with:
          # An artifact's name can be used only once in a run, whatever the attempt.
          name: pages-${{ github.run_attempt }}
          path: conformance-report

  publish:
    needs: run
    if: ${{ always() && needs.run.outputs.page == 'success' }}
    runs-on: ubuntu-latest
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - id: deploy
        uses: actions/deploy-pages@v4
        with:
          artifact_name: pages-${{ needs.run.outputs.attempt }}
