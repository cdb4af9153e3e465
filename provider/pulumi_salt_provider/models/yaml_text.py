"""YAML that users wrote."""

import re
from typing import Any


def load_yaml(text: bytes | str) -> Any:
    """Raises ValueError with the line and the cause, and none of the text, which may be secret."""
    import yaml

    try:
        return yaml.safe_load(text)
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        if "'\\t'" in str(error.problem):
            raise ValueError(f"{line}YAML takes no tab there; indent with spaces") from None
        cause = re.sub(r"""(?<=[ :])(['"]).*\1""", "…", str(error.problem))
        raise ValueError(f"{line}it is not YAML ({cause})") from None
    except (yaml.YAMLError, ValueError, RecursionError):
        raise ValueError("it is not YAML: it has a control character, a wrong date or too many levels") from None
