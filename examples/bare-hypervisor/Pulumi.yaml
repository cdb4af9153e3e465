name: bare-hypervisor
description: A pool, a network, an image, two web servers and a database server whose data outlives it
runtime: python
