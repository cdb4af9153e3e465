runtime:
  name: python
  options:
    toolchain: pip
    # Without this, Pulumi installs the requirements into the user's own environment.
    virtualenv: venv
