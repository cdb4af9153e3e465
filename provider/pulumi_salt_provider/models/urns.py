"""The parts of a Pulumi URN."""


def name_of(urn: str) -> str:
    return urn.split("::", 3)[-1]


def kind_of(urn: str) -> str:
    """The token of its type, without those of its parents."""
    return urn.split("::")[2].rpartition("$")[2]
