"""What tests have asked to go wrong."""

import threading


class Faults:
    def __init__(self):
        self._lock = threading.Lock()
        self.clear()

    def clear(self):
        self.set(throttled_requests=0, failed_spawns=0, dead_resizes=0, hidden_servers=[], confirms_resizes=False)

    def set(self, **faults):
        with self._lock:
            vars(self).update(faults)

    def take(self, name):
        """Uses up one of a counted fault, and says whether there was one."""
        with self._lock:
            left = getattr(self, name)
            setattr(self, name, max(left - 1, 0))
            return left > 0


FAULTS = Faults()
"""Global, because Nova makes the hypervisors itself."""
