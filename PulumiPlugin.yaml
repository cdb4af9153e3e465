runtime:
  name: python
  options:
    toolchain: pip
    # Without this, Pulumi installs the requirements into the user's own environment.
    # It is not venv/ either, whose editable install `pulumi package add` would replace with a copy.
    virtualenv: .tools/plugin
