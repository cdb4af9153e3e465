"""What the tests of the Image resource share."""

import hashlib
from pathlib import Path


def sum_of(path, algorithm="sha256"):
    return f"{algorithm}:{hashlib.new(algorithm, Path(path).read_bytes()).hexdigest()}"


def copies(files):
    return sorted(str(path) for path in files if "pulumi-salt-image" in str(path))
