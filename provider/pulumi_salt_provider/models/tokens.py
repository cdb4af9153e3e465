"""The names by which the engine knows what the package offers."""

PACKAGE = "salt"


def token(name: str) -> str:
    return f"{PACKAGE}:index:{name}"
