from pulumi_salt_provider.framework.packing import unpacked_facts


def facts_of(outputs):
    """Unpacked in their place, so that a test can change them."""
    outputs["__facts"] = unpacked_facts(outputs["__facts"])
    return outputs["__facts"]
