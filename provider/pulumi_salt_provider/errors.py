"""Failures that the provider itself finds. Their messages go to users as they are."""


class ProviderError(Exception):
    pass


class InvalidInputs(ProviderError):
    def __init__(self, *failures: tuple[str, str]) -> None:
        """Each failure is a property's path and what is wrong with it."""
        super().__init__("; ".join(f"{name}: {reason}" for name, reason in failures))
        self.failures = failures
