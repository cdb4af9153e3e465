name: esxi-baseline
description: The same settings on every ESXi host
runtime: python
