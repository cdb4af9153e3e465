"""Every place in a model where a program can put a value, named as `nics[].mac`, `metadata.*` or `metadata.KEY`."""

from pulumi_salt_provider.models.base import Model
from pulumi_salt_provider.models.shapes import ListOf, MapOf, properties_of

# What an object needs beside the property that is tried.
SIBLINGS = {
    "nics[]": {"network": "default"},
    "disks[]": {"name": "data", "size": "8MiB"},
    "mounts[]": {"source": "/srv", "target": "/srv"},
    "services.*": {"running": True},
    "firewallRulesets.*": {"enabled": True},
    "addressRange": {"start": "10.8.0.5", "end": "10.8.0.9"},
    "ceph": {"monitors": ["mon1"], "username": "libvirt"},
    "vmotion": {"enabled": True},
    "portGroups.*": {"virtualSwitch": "vSwitch0"},
}
RIVALS = {"nics[].bridge": "network", "disks[].path": "size", "disks[].volume": "size", "mounts[].volume": "source"}


def places(shape, name=""):
    """Each name with its shape, and a function that wraps a value into the inputs that have it there."""

    def within(inner, suffix, wrap):
        for place, its_shape, put in places(inner, name + suffix):
            yield place, its_shape, lambda value, put=put: wrap(put(value))

    yield name, shape, lambda value: value
    if isinstance(shape, ListOf):
        yield from within(shape.item, "[]", lambda value: [value])
    elif isinstance(shape, MapOf):
        usual = SIBLINGS.get(f"{name}.*", {}) if is_model(shape.item) else "value"
        yield f"{name}.KEY", str, lambda key: {key: usual}
        yield from within(shape.item, ".*", lambda value: {"key": value})
    elif is_model(shape):
        for key, declared in properties_of(shape).items():
            others = {k: v for k, v in SIBLINGS.get(name, {}).items() if k != RIVALS.get(f"{name}.{key}")}
            suffix = f".{key}" if name else key
            yield from within(declared.shape, suffix, lambda value, key=key, others=others: others | {key: value})


def is_model(shape):
    return isinstance(shape, type) and issubclass(shape, Model)


def text_places(model):
    """Sizes, durations and enums are text too."""
    return {
        name: put
        for name, shape, put in places(model)
        if not (isinstance(shape, ListOf | MapOf) or is_model(shape) or shape in (int, bool))
    }
