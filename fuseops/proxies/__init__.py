"""What a traced function holds in place of real values, and the containers that those pass through."""

from fuseops.proxies import methods  # noqa: F401 - it completes the classes
