"""A host with Debian's kernel under software emulation, for what the machine's kernel may lack, such as LVM and NFS."""
