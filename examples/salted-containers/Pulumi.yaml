name: salted-containers
description: Containers that are minions, with their highstate applied
runtime: python
