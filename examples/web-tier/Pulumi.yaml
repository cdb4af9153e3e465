name: web-tier
description: Web servers on different hosts, restarted one at a time
runtime: python
