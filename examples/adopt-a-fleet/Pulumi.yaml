name: adopt-a-fleet
description: Takes over the guests that a fleet already has
runtime: python
