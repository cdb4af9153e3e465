name: golden-image
runtime: python
description: Prepares one VM, takes an image of it, and starts others from that image
