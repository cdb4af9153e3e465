name: Drift
on:
  schedule:
    - cron: "17 * * * *"
  workflow_dispatch:
permissions:
  contents: read

env:
  PULUMI_STACK: ${{ vars.PULUMI_STACK }}
  PULUMI_ACCESS_TOKEN: ${{ secrets.PULUMI_ACCESS_TOKEN }}
  SALTAPI_URL: ${{ vars.SALTAPI_URL }}
  # A user who may only run pulumi_host.read.
  SALTAPI_USER: ${{ vars.SALTAPI_USER }}
  SALTAPI_PASS: ${{ secrets.SALTAPI_PASS }}

jobs:
  drift:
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
        name: Fail on drift, or on a host that does not answer
        run: |
          pulumi preview --stack "$PULUMI_STACK" --refresh --json >preview.json || true
          pulumi-salt summary preview.json >>"$GITHUB_STEP_SUMMARY"
