from pulumi_salt_provider.models.container import Container
from pulumi_salt_provider.models.virtual_machine import VirtualMachine


class AnyGuest(VirtualMachine, Container):
    """The properties of every kind of guest, for the code that they share. Check goes by the kind's own model."""
