name: backups
runtime: python
description: A VM with snapshots to go back to, which leaves a copy of its root disk when it is deleted
