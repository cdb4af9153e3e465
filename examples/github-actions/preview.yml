name: Preview
on: pull_request
permissions:
  contents: read
  pull-requests: write

env:
  PULUMI_STACK: ${{ vars.PULUMI_STACK }}
  PULUMI_ACCESS_TOKEN: ${{ secrets.PULUMI_ACCESS_TOKEN }}
  SALTAPI_URL: ${{ vars.SALTAPI_URL }}
  # A user who may only run pulumi_host.read.
  SALTAPI_USER: ${{ vars.SALTAPI_USER }}
  SALTAPI_PASS: ${{ secrets.SALTAPI_PASS }}

jobs:
  preview:
    # One that reaches salt-api.
    runs-on: self-hosted
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - uses: pulumi/actions@v6
      - run: pip install --requirement requirements.txt
      - id: check
        name: Preview, and fail on an error or a loss of data
        run: |
          pulumi preview --stack "$PULUMI_STACK" --json >preview.json || true
          code=0
          pulumi-salt summary preview.json --max-impact REBOOT >summary.md || code=$?
          cat summary.md >>"$GITHUB_STEP_SUMMARY"
          [ "$code" = 2 ] || exit "$code"
      - name: Comment on the pull request
        if: ${{ !cancelled() && hashFiles('summary.md') != '' }}
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.number }}
        run: gh pr comment "$NUMBER" --body-file summary.md
