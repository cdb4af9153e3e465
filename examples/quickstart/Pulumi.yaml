name: quickstart
description: A flavor and a virtual machine on this machine, with embedded Salt
runtime: python
